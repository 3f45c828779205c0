"""What must hold before a worker starts."""
