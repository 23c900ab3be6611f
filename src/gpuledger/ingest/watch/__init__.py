"""Measuring this machine's GPUs, for one command or until stopped."""
