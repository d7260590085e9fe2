"""Shrink a leaking script while the same leak remains."""
