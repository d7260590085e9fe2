"""Fold the probe's events and the recorder's tables into curves and findings. Nothing here starts a process."""
