"""Reproduce memory leaks in machine-learning code, and say what kind of growth they are."""

import sys

__version__ = "0.1.0"
__all__ = ["step"]


def step() -> None:
    """Mark the end of a training step for `leakrepro watch`. Does nothing in a process that is not watched."""
    watcher = sys.modules.get("_leakrepro_probe.watch.watcher")
    if watcher is not None:
        try:  # noqa: SIM105  # contextlib.suppress would need a call of its own
            watcher.mark_step()
        except RecursionError:
            pass  # the program is at Python's limit, and must not fail for the probe's sake
