"""From the evidence to a cause. docs/architecture.md shows how to add one."""
