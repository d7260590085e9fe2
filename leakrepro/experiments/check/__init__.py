"""The regression gate: define checks, run each until its result is clear, and hold it to its limits."""
