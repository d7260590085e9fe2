"""What `doctor` finds."""

from msgspec import Struct

from leakrepro.record.model import Machine


class Readiness(Struct, kw_only=True):
    installed: dict[str, str]
    install: str | None  # the command for what is missing


class Capabilities(Struct, kw_only=True):
    machine: Machine
    python: str
    python_version: str
    free_bytes: int
    default_memory_limit_bytes: int
    layers: list[str]
    warnings: list[str]
    gpu_problem: str | None
    sandbox_problem: str | None
    recorder_problem: str | None
    scenarios: dict[str, Readiness]
