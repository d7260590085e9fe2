"""Start, follow and stop the processes of a workload."""
