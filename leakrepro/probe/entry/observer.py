"""What a session follows in a program that knows nothing of leakrepro: its frameworks, steps, requests and cells."""

from __future__ import annotations

import os
import sys
import types
from typing import Any, Callable, Mapping

from ..channel import plain_text
from ..frameworks import attach_frameworks, hook_steps
from ..interpreter import patches
from ..notebook.cells import Cells
from ..session import Session
from ..steps.counter import TIME_SHARE, StepCounter, Stopping
from ..steps.requests import Requests
from .versions import OwnModules, import_folders, loaded_modules, loaded_versions

# leakrepro.step() of every release looks for this name, and the program's release may not be the supervisor's.
MARKER = "_leakrepro_probe.watch.watcher"


class Observer:
    def __init__(self, job: Mapping[str, Any], on_new_work: Callable[[], None], stopping: Stopping | None) -> None:
        """`on_new_work` and `stopping` are passed to the StepCounter."""
        self.session = session = Session(job, TIME_SHARE, allowance=0, wait=False)
        self.counter = StepCounter(session, on_new_work, stopping)
        attach_frameworks(session.sampler.attach, session.sampler.warn)
        hook_steps(self.counter.tick, session.sampler.warn)
        self.requests = Requests(session, self.counter)
        self._own_modules = OwnModules()
        self.cells = Cells(session, bool(job.get("explain")))
        self.marker: Any = sys.modules.setdefault(MARKER, types.ModuleType(MARKER))
        patches.replace(self.marker, "mark_step", self._marking(getattr(self.marker, "mark_step", None)))

    def _marking(self, outer: Callable[[], None] | None) -> Callable[[], None]:
        """Return the function that leakrepro.step() calls. A step counts for an enclosing session too."""
        if outer is None:
            return self.counter.mark_step

        def mark_step() -> None:
            self.counter.mark_step()
            outer()

        return mark_step

    def after_fork(self) -> None:
        self.counter.after_fork()
        self.requests.after_fork()

    def describe_program(self, with_folders: bool) -> None:
        """Tell the supervisor which packages are loaded, and which script is running."""
        channel, script = self.session.channel, getattr(sys.modules.get("__main__"), "__file__", None)
        folders = import_folders() if with_folders else []
        channel.send("versions", versions=loaded_versions(), folders=folders, modules=loaded_modules())
        self.describe_new_modules()
        if script:
            arguments = [plain_text(argument, 1000) for argument in sys.argv[1:100]]
            channel.send("script", path=plain_text(os.path.abspath(script), 2000), arguments=arguments)

    def describe_new_modules(self) -> None:
        found = self._own_modules.new()
        if found:
            self.session.channel.send("own-modules", files=found)

    def send_totals(self, ended_well: bool) -> None:
        self.requests.report()
        counts = self.counter.totals(ended_well)
        self.session.channel.send("totals", counts=counts, probe_seconds=self.session.spent)
