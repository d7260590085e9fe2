"""The text that is run in a job by `attach`, followed by a call of `enter`. It has no package, and runs on Python 3.7.

It only starts a thread, so the job waits for nothing. That thread must not import `threading`, which would take it
for the main one.
"""

import _thread
import gc
import os
import sys
import time

PACKAGE = "_leakrepro_probe"
NEVER = 2**30 - 7  # the threshold by which cpython.py pauses the collector
WAIT_SECONDS = 30


class StandardFirst:
    """While the probe loads. A `token.py` beside the job's script must neither be run, nor be hidden afterwards."""

    def __init__(self) -> None:
        self._thread = _thread.get_ident()
        self._finder = sys.modules["_frozen_importlib_external"].PathFinder
        self._folders = [os.path.dirname(os.__file__), *(each for each in sys.path if str(each).endswith("-dynload"))]
        self.hiding: list[str] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is not None or name in sys.builtin_module_names or _thread.get_ident() != self._thread:
            return None
        spec, usual = self._finder.find_spec(name, self._folders), self._finder.find_spec(name)
        if not (spec and usual and spec.origin != usual.origin):
            return None
        self.hiding.append(name)
        return spec


def enter(probe: str, job: str, lease: str, script: str) -> None:
    _thread.start_new_thread(_visit, (probe, job, lease, script))


def _visit(probe: str, job: str, lease: str, script: str) -> None:
    paused: list[int] = []  # the threshold to go back to, until the session's thread takes that over
    try:
        os.unlink(script)  # which tells the supervisor that this has begun
        if _is_awaited(lease):
            paused.append(gc.get_threshold()[0])
            _resume_in_children(paused)
            gc.set_threshold(NEVER)  # or the job's finalizers could run in this thread
            _start(probe, job, paused[0])
    except BaseException as error:
        if paused and gc.get_threshold()[0] == NEVER:
            gc.set_threshold(paused[0])
        _refuse(job, error)
    finally:
        paused.clear()


def _resume_in_children(paused: "list[int]") -> None:
    """A worker that is forked while the probe loads must still collect. Once the list is empty, this keeps nothing."""
    bind = type(StandardFirst().find_spec)  # as functools.partial does, which may not be imported yet
    os.register_at_fork(after_in_child=bind(list, map(gc.set_threshold, paused)))  # type: ignore[misc]


def _is_awaited(lease: str) -> bool:
    deadline = time.monotonic() + WAIT_SECONDS
    while os.path.exists(lease) and time.monotonic() < deadline:
        try:
            os.close(os.open(lease, os.O_WRONLY | os.O_NONBLOCK))
            return True
        except OSError:  # nobody reads it yet
            time.sleep(0.02)
    return False


def _start(probe: str, job: str, threshold: int) -> None:
    if PACKAGE not in sys.modules:  # under `watch`, its probe is shared
        package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
        package.__path__ = [probe]
        vars(package)["is_temporary"] = True
    finder = StandardFirst()
    sys.meta_path = [finder, *sys.meta_path]  # type: ignore[list-item]  # another thread may be going through the old list
    try:
        __import__(PACKAGE + ".visit", fromlist=["attach"]).attach(job, threshold)
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not finder]  # type: ignore[comparison-overlap]
        for name in finder.hiding:
            sys.modules.pop(name, None)


def _refuse(job: str, error: BaseException) -> None:
    try:
        with open(os.path.join(os.path.dirname(job), "refusal"), "w", encoding="utf-8", errors="replace") as file:
            file.write(repr(error))
    except OSError:
        pass  # the supervisor has gone
