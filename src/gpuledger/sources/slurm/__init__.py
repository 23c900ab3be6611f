"""Readers for what Slurm's commands print, and the commands whose output is read best."""
