"""A bill on a terminal, as data, and as statements."""
