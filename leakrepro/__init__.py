"""Reproduce memory leaks in machine-learning code, and say what kind of growth they are."""

import sys

__version__ = "0.3.0"
__all__ = ["Run", "load", "measure", "step"]  # see __getattr__


def step() -> None:
    """Mark the end of a training step for `watch` and `measure()`. Does nothing while nothing measures."""
    watcher = sys.modules.get("_leakrepro_probe.watch.watcher")
    if watcher is not None:
        try:  # noqa: SIM105  # contextlib.suppress would need a call of its own
            watcher.mark_step()
        except RecursionError:
            pass  # the program is at Python's limit, and must not fail for the probe's sake


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext leakrepro`, which adds `%%leakrepro`."""
    __import__("leakrepro.magic", fromlist=["register"]).register(shell)


def __getattr__(name: str) -> object:
    """A training script imports this package only for `step`, so the rest waits until it is used."""
    if name not in __all__:
        raise AttributeError(f"module 'leakrepro' has no attribute {name!r}")
    return getattr(__import__("leakrepro.live", fromlist=[name]), name)


def __dir__() -> "list[str]":
    return sorted({*globals(), *__all__})
