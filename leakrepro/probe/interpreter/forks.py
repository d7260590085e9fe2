"""Forks, and the workers that multiprocessing starts."""

from __future__ import annotations

import functools
import operator
import os
import sys
from types import SimpleNamespace
from typing import Callable


def on_fork(before: Callable[[], None], in_child: Callable[[], None]) -> Callable[[], None]:
    """Register two fork handlers, and return a function that removes them.

    Python cannot remove a fork handler. So what is registered only looks the handler up, and removing replaces that
    with `int`, which does nothing. All that stays behind is made of built-in objects, and keeps no part of the probe.
    """
    calls = SimpleNamespace(before=before, in_child=in_child)
    first, second = (functools.partial(operator.methodcaller(name), calls) for name in ("before", "in_child"))
    os.register_at_fork(before=first, after_in_child=second)
    return functools.partial(vars(calls).update, before=int, in_child=int)


def is_multiprocessing_worker() -> bool:
    return getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is not None  # Python 3.8+
