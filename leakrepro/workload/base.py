"""The interface between an experiment and the thing that it measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from leakrepro.catalog.knobs import Knob, Value, flag_name
from leakrepro.catalog.metadata import Variant
from leakrepro.errors import BadInputError, suggest
from leakrepro.record.model import Measurement, Record, ScenarioRun, Settings
from leakrepro.record.progress import OnProgress
from leakrepro.runner.results.checkpoints import OnCheckpoint
from leakrepro.runner.results.phases import Part
from leakrepro.runner.sandbox import Rules, why_unavailable
from leakrepro.workload.options import Options

# One measurement, or one for each phase, script and worker.
Measured = tuple[Measurement, ScenarioRun] | list[Part]
# Rewrites any paths in a text, so that they point into a copy of the project.
Relocate = Callable[[str], str]


class Attempt(NamedTuple):
    settings: Settings
    log: Path
    signals: list[int]
    on_progress: OnProgress | None
    is_retest: bool = False
    on_checkpoint: OnCheckpoint | None = None
    sandbox: Rules | None = None

    def sharing(self, folder: Path) -> "Attempt":
        """Return this attempt with a folder of leakrepro's own that the workload may write in from its sandbox."""
        return self._replace(sandbox=self.sandbox and self.sandbox.sharing(folder))


class Launcher(NamedTuple):
    """A workload that is ready to start: its environment is built, and its files are in place."""

    settings: Settings
    measure: Callable[[Attempt], Measured]
    annotate: Callable[[Record], Record] = lambda record: record
    foreground: bool = False  # it has the terminal and its signals, so no progress is drawn
    can_run_again: bool = True


class Workload(ABC):
    """Something to measure. A new kind must give `name`, `label` and `prepare`. The rest is optional."""

    name: str  # for the names of files
    label: str  # for people
    knobs: Mapping[str, Knob] = {}
    values: Mapping[str, Value] = {}  # of the knobs
    variants: Mapping[str, Variant] = {}
    steps: int | None = None  # None if it runs to its own end
    memory_limit: int | None = None
    repeatable = False  # it has no side effects, so it may be run again without asking
    is_builtin = False  # it is leakrepro's own code, which writes none of the user's files

    @abstractmethod
    def prepare(self, options: Options) -> AbstractContextManager[Launcher]: ...

    def with_values(self, values: Mapping[str, object]) -> "Workload":
        """Return the workload with these knobs changed, and nothing else."""
        return self

    def as_variant(self, name: str, values: Mapping[str, object]) -> "Workload":
        """Return a variant with these knobs set on top. The result has the variant's steps and memory limit."""
        return self.with_values(values)

    def relocated(self, relocate: Relocate) -> "Workload":
        """Return the same workload, in a copy of its project."""
        raise BadInputError(f"{self.label} cannot be run at another commit. Give a command or a scenario.")

    def why_no_sandbox(self) -> str | None:
        """Say why its writes could not be kept from the user's files, or return None if they can be."""
        return why_unavailable()

    def fingerprint(self) -> object:
        """Return a value that is equal for workloads that do the same work, if their `input_files` are unchanged."""
        return self.label

    def input_files(self) -> list[Path]:
        """Return the files that it depends on. Saved runs are not reused after one of these is edited."""
        return []

    def base_python(self, options: Options) -> str | None:
        """Return the path or version of the Python to build an environment on. None means leakrepro's own."""
        return options.python

    def python(self, options: Options) -> str | None:
        """Return the interpreter that it runs in. This builds the environment, if the options ask for one."""
        return options.python

    def knob(self, name: str) -> Knob:
        for knob in self.knobs.values():
            if flag_name(knob.name) == flag_name(name):
                return knob
        raise BadInputError(f"{self.title} has no knob {name!r}. {suggest(flag_name(name), self.knobs)}")

    @property
    def title(self) -> str:
        """Return its name for people, without the values of its knobs."""
        return self.label


def outside_settings(options: Options, memory_limit: int | None) -> Settings:
    """Make the settings for a program that knows nothing of leakrepro, and so chooses its own seed and threads."""
    return Settings(
        steps=options.steps,
        device=options.device,
        seed=None,
        threads=None,
        memory_limit_bytes=memory_limit,
        timeout_seconds=options.timeout,
        python=options.python,
        env=options.env,
        explain=options.explain,
        moments=options.moments,
        mine=options.mine,
    )
