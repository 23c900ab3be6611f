"""The Python API: each command as a function that returns an Arrow table, and its page."""
