"""Reading a dataset, checking it, and keeping a snapshot of it with the run."""
