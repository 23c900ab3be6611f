"""A policy as Slurm QOS."""
