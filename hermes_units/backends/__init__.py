"""The two ways to contain a worker, behind one interface."""
