"""Readings of the process's memory: taking them, checking them for growth, and the experiments at the end."""
