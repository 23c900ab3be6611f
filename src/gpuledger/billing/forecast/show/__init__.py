"""The answer of `forecast`."""
