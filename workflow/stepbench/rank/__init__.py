"""What one process does: load a workload, and run one pass."""
