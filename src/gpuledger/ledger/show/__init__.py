"""Reports and jobs as documents."""
