"""Saved tables, times and quantities, as people write them."""
