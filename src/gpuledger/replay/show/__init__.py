"""A replay on a terminal, as a page and as data."""
