"""Starts the probe in each Python process of a watched command, which has this folder on its PYTHONPATH.

Any Python that the command starts reads this file, so it keeps to syntax that all of them accept.
"""

import os
import sys


def _is_subinterpreter():  # type: () -> bool
    """Python aborts if a subinterpreter ends while it has a thread, so the probe must not start in one.

    Asking through ctypes is not safe: importing it would reset the main interpreter's caches.
    """
    if sys.hexversion < 0x03080000:  # The main interpreter's frame hides this one, if it has the same thread.
        return sys._getframe() not in sys._current_frames().values()
    signals = __import__("_signal")
    try:
        # This always fails: with OSError in the main interpreter, and with ValueError in any other.
        signals.signal(signals.SIGKILL, signals.SIG_DFL)
    except OSError:
        return False
    except ValueError:
        pass
    return True


def _start_probe(folder):  # type: (str) -> None
    job = os.environ.get("LEAKREPRO_WATCH")
    if not job or not sys.hexversion >= 0x03070000 or not os.path.exists(job) or _is_subinterpreter():
        return
    package = sys.modules["_leakrepro_probe"] = type(sys)("_leakrepro_probe")
    package.__path__ = [os.path.dirname(os.path.dirname(folder))]
    loaded = set(sys.modules)
    try:
        __import__("_leakrepro_probe.entry.command", fromlist=["start"]).start(job)
    finally:
        _unhide_own_modules(set(sys.modules) - loaded)


def _unhide_own_modules(names):  # type: (set[str]) -> None
    """A script's own token.py or resource.py must still win over the standard module that the probe has loaded."""
    script = getattr(sys, "argv", [""])[0]
    beside = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else os.getcwd()
    for name in names:
        stem = os.path.join(beside, name.partition(".")[0])
        if os.path.isfile(stem + ".py") or os.path.isfile(os.path.join(stem, "__init__.py")):
            del sys.modules[name]


def _boot():  # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:  # noqa: SIM105
        _start_probe(folder)
    except Exception:
        pass  # Training matters more, and the supervisor will say that no probe reported.
    # Hand over to the sitecustomize that this one hides.
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_boot()
