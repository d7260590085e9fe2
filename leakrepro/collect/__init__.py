"""Fold the probe's events and the recorder's tables into curves and findings.

Nothing here starts or reads a process. The runner does that, and hands over the events and the open tables.
"""
