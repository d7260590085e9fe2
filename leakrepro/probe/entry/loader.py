"""The text that `attach` runs in a job, followed by a call of `enter`. It has no package, and runs on Python 3.7.

It only starts a thread, so the job waits for nothing. That thread must not import `threading`, which would take it for
the main thread.
"""

import _thread
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "_leakrepro_probe"
# These are the thresholds by which interpreter/collector.py pauses the collector. That file says why they differ.
NEVER = 2**30 - 7
PAUSED = (NEVER,) * (3 if sys.version_info >= (3, 12) else 1)
WAIT_SECONDS = 30


def _original(module: "Any", name: str) -> "Any":
    """Return the unpatched function. gevent and eventlet put in ones that only switch between greenlets."""
    if "gevent.monkey" in sys.modules and sys.modules["gevent.monkey"].is_object_patched(module.__name__, name):
        return sys.modules["gevent.monkey"].get_original(module.__name__, name)
    return getattr(sys.modules.get("__original_module_" + module.__name__, module), name)


start_thread, this_thread = _original(_thread, "start_new_thread"), _original(_thread, "get_ident")
sleep, close = _original(time, "sleep"), _original(os, "close")


class StandardFirst:
    """An import finder that prefers the standard library, for the loader's thread only.

    A `token.py` beside the job's script must neither be run by the probe's imports, nor be hidden afterwards.
    """

    def __init__(self) -> None:
        self._thread = this_thread()
        self._finder = sys.modules["_frozen_importlib_external"].PathFinder
        self._folders = [os.path.dirname(os.__file__), *(path for path in sys.path if str(path).endswith("-dynload"))]
        self.hiding: list[str] = []  # These modules hide one of the job's, so they are unloaded again.

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is not None or name in sys.builtin_module_names or this_thread() != self._thread:
            return None
        spec, usual = self._finder.find_spec(name, self._folders), self._finder.find_spec(name)
        if not (spec and usual and spec.origin != usual.origin):
            return None
        self.hiding.append(name)
        return spec


def enter(probe: str, job: str, keep_alive: str, script: str) -> None:
    start_thread(_load, (probe, job, keep_alive, script))


def _load(probe: str, job: str, keep_alive: str, script: str) -> None:
    loader = this_thread()
    in_children: list[Any] = []
    try:
        os.unlink(script)  # This tells the supervisor that the loader has started.
        if _wait_for_supervisor(keep_alive):
            thresholds = gc.get_threshold()[: len(PAUSED)]
            in_children.append(lambda: _repair_child(thresholds, loader))
            _call_in_children(in_children)
            gc.set_threshold(*PAUSED)  # Otherwise the job's finalizers could run in this thread.
            _start(probe, job, thresholds)
    except BaseException as error:
        if in_children:
            _resume_collector(thresholds)
        _refuse(job, error)
    finally:
        in_children.clear()


def _resume_collector(thresholds: "tuple[int, ...]") -> None:
    """A threshold that the job has set meanwhile stays."""
    gc.set_threshold(*[before if now == NEVER else now for before, now in zip(thresholds, gc.get_threshold())])


def _call_in_children(calls: "list[Any]") -> None:
    """Make these calls in each forked child, for as long as they are in the list.

    Python cannot remove a fork handler. This one is made of built-in objects, so once the list is empty it does nothing
    and keeps nothing alive.
    """
    # A bound method stands in for functools.partial, which may not be imported yet.
    bind: Any = type(StandardFirst().find_spec)
    os.register_at_fork(after_in_child=bind(list, map(type(enter).__call__, calls)))


def _repair_child(thresholds: "tuple[int, ...]", loader: int) -> None:
    """A worker that is forked while the probe loads must still collect, and not wait for the loader's imports."""
    _resume_collector(thresholds)
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == loader:
            del locks[name]
            sys.modules.pop(name, None)


def _wait_for_supervisor(keep_alive: str) -> bool:
    """Wait until the supervisor has opened the keep-alive pipe. Return False if it has given up."""
    deadline = time.monotonic() + WAIT_SECONDS
    while os.path.exists(keep_alive) and time.monotonic() < deadline:
        try:
            close(os.open(keep_alive, os.O_WRONLY | os.O_NONBLOCK))
            return True
        except OSError:  # The pipe has no reader yet.
            sleep(0.02)
    return False


def _start(probe: str, job: str, thresholds: "tuple[int, ...]") -> None:
    if PACKAGE not in sys.modules:  # Under `watch`, the probe is loaded already, and is shared.
        package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
        package.__path__ = [probe]
        vars(package)["is_temporary"] = True
    finder = StandardFirst()
    # This makes a new list, since another thread may be going through the old one.
    sys.meta_path = [finder, *sys.meta_path]  # type: ignore[list-item]
    try:
        __import__(PACKAGE + ".entry.attach", fromlist=["attach"]).attach(job, thresholds)
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]  # type: ignore[comparison-overlap]
        for name in finder.hiding:
            sys.modules.pop(name, None)


def _refuse(job: str, error: BaseException) -> None:
    try:
        with open(os.path.join(os.path.dirname(job), "refusal"), "w", encoding="utf-8", errors="replace") as file:
            file.write(repr(error))
    except OSError:
        pass  # The supervisor has gone.
