"""Run a copy of the program as `watch` would. Its code may be a script, a project's folder or an installed package."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.until import Until, Watcher
from leakrepro.experiments.judging import Chooser, gravest_record
from leakrepro.record.model import Record, Settings
from leakrepro.report.project.layout import Layout
from leakrepro.runner.command import Launch, measure_command


class AlteredProgram:
    """Run it once unchanged, and give that record to `include`. After that, any of its own files can be changed.

    Paths are always the user's real ones, in what is passed in and in the records. No real file is written.
    """

    def __init__(self, python: str, cwd: Path, settings: Settings, scratch: Scratch, signals: list[int]) -> None:
        self.python, self.cwd, self.settings, self.scratch, self.signals = python, cwd, settings, scratch, signals
        self.log = scratch.root / "trial.log"
        self.choose: Chooser | None = None  # which loop a record is of, if none leaks
        self._import_folders: list[Path] = []

    def include(self, record: Record) -> None:
        """Copy the user's code that this run imported too, wherever it is, and have later runs import the copy."""
        layout = Layout(record)
        self.scratch.include([*layout.tops, *layout.package_folders], layout.installed_packages)
        self._import_folders = layout.import_folders
        # The copy of an installed package has no metadata, so it is known by its modules' names.
        mine = [*self.settings.mine, *(own.name for own in record.own_packages)]
        modules = [name for own in record.own_packages for name in own.modules]
        mine += modules or [path.stem for path in layout.installed_packages]
        self.settings = replace(self.settings, mine=list(dict.fromkeys(mine)))

    @property
    def variables(self) -> dict[str, str]:
        """What a process needs in its environment to import the copy."""
        inherited = self.settings.env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        folders = [str(self.scratch.place(folder)) for folder in self._import_folders]
        return {"PYTHONPATH": os.pathsep.join(filter(None, [*folders, inherited]))} if folders else {}

    def alter(self, changes: Mapping[Path, str | bytes]) -> None:
        """Make the copy anew, with these texts in place of these files. A file need not exist."""
        self.scratch.reset()
        self.log.unlink(missing_ok=True)  # An earlier run could have left a link here.
        for path, text in changes.items():
            self.scratch.write(self.scratch.place(path), text)

    def run(
        self, arguments: Sequence[str], changes: Mapping[Path, str | bytes], seconds: float, until: Until | None = None
    ) -> Record:
        """`arguments` are the interpreter's. A console script is run by its path."""
        self.alter(changes)
        self.scratch.forget_reads()
        moved = list(map(self.scratch.relocate, arguments))
        return self._measure(moved, self.scratch.place(self.cwd), self.variables, seconds, until)

    def run_apart(
        self, script: Path, fill: Callable[[Path], None], seconds: float, until: Until | None = None
    ) -> Record:
        """Run a script with none of the project's files. `fill` gets the path to write it at, with what it needs."""
        self.alter({})
        cwd, place = self.scratch.place(self.cwd, alone=True), self.scratch.place(script, alone=True)
        for folder in (cwd, place.parent):
            folder.mkdir(parents=True, exist_ok=True)
        fill(place)
        return self._measure([os.path.relpath(place, cwd)], cwd, {}, seconds, until)

    def _measure(
        self, arguments: Sequence[str], cwd: Path, variables: dict[str, str], seconds: float, until: Until | None
    ) -> Record:
        given = {name: variables.get(name, value) for name, value in self.settings.env.items()}
        settings = replace(self.settings, timeout_seconds=seconds, env=given)
        watcher = Watcher(until, lambda parts: self.restored(gravest_record(parts, self.choose)))
        launch = Launch([self.python, *arguments], cwd, "log", False, None, variables, sandbox=self.scratch.rules)
        launch = launch._replace(has_seen_enough=watcher.has_seen_enough)
        parts = measure_command(launch, settings, self.log, self.signals, None, watcher.offer)
        watcher.finish()
        record = gravest_record(parts, self.choose)
        assert record.command
        record.command.argv = ["python", *arguments]
        if watcher.has_seen_enough():
            record.settings.timeout_seconds = record.seconds
        return self.restored(record)

    def restored(self, record: Record) -> Record:
        """Put the user's paths in place of the copy's."""
        return msgspec.json.decode(self.scratch.restore(msgspec.json.encode(record).decode()), type=Record)
