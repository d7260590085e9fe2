"""How to run, as the user asked for it."""

from datetime import date

from msgspec import Struct

from leakrepro.record.model import Device


class Options(Struct, kw_only=True, frozen=True):
    """The options of a run. None leaves the choice to the scenario, or to the machine."""

    steps: int | None = None
    device: Device = "cpu"
    seed: int = 0
    threads: int = 1
    memory_limit: int | None = None
    timeout: float | None = None
    python: str | None = None  # a path or a version
    env: dict[str, str] = {}
    requirements: list[str] = []  # from --with
    as_of: date | None = None
    as_reported: bool = False
    isolated: bool = False
    explain: bool = False
    moments: bool = False  # measure each part of the step, for a sweep
    rerun: bool = False  # a watched command may be run again, to test the diagnosis
    allow: list[str] = []  # holders, or FILE:LINE, whose growth is accepted
    mine: list[str] = []  # installed packages that count as the user's code
    sandboxed: bool = False  # the workload's writes are thrown away

    @property
    def chooses_environment(self) -> bool:
        return bool(self.python or self.requirements or self.as_of or self.as_reported or self.isolated)
