"""The answers of `plan train`."""
