"""What runs on a node of a cluster: the job that Slurm starts, and the outbox of its results."""
