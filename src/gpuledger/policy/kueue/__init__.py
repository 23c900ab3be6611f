"""A policy as Kueue queues."""
