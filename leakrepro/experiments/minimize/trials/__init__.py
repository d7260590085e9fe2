"""Run candidate scripts in the sandbox, to see whether they leak and what they do."""
