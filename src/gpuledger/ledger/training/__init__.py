"""Training logs: each job's time split, and the FLOPs that it logged."""
