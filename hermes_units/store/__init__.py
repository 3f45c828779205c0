"""What a run leaves on disk: the work root, the run directory and the private runtime directory."""
