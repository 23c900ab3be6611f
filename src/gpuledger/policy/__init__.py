"""Policies from and to a real scheduler."""
