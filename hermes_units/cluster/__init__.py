"""Slurm and the git store, and what the submitting host does with them once a task has been sent."""
