"""Run a workload at several sizes, predict others, and find the largest that fits a budget."""
