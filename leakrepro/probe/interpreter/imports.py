"""Act when the workload imports a module, since the probe must never import a framework itself."""

from __future__ import annotations

import sys
from typing import Any, Callable

from . import patches


class _ImportWatcher:
    """An import finder that finds nothing itself. It wraps the loader of each module that is waited for."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = list(sys.meta_path)
        if name not in self.waiting or self not in finders:
            return None
        for finder in finders[finders.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
                    self._wrap(spec.loader, name)
                return spec
        return None

    def _wrap(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                if vars(loader).get("exec_module") is exec_module and execute == _usual_method(loader):
                    del loader.exec_module
                for callback in self.waiting.pop(name, []):
                    callback(sys.modules.get(name, module))

        loader.exec_module = exec_module

    def forget(self, name: str, callback: Callable[[Any], None]) -> None:
        others = [other for other in self.waiting.pop(name, []) if other is not callback]
        if others:
            self.waiting[name] = others
        # This makes a new list, since an import in another thread may be going through the old one.
        if not self.waiting:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def _usual_method(loader: Any) -> Any:
    method = getattr(type(loader), "exec_module", None)
    return method.__get__(loader) if hasattr(method, "__get__") else None  # type: ignore[union-attr]


_watcher = _ImportWatcher()
# This module's code runs in each of the program's imports. Without `__file__`, the `trace` module leaves it out.
globals().pop("__file__", None)


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call back once with the module: now if it is loaded, or else as soon as it is."""
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
        return
    noted_in = patches.current()

    def call_back(module: Any) -> None:
        if not (noted_in and noted_in.is_undone):
            with patches.recording(noted_in):
                callback(module)

    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.waiting.setdefault(name, []).append(call_back)
    patches.on_undo(lambda: _watcher.forget(name, call_back))
