"""What `selftest` found."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.model import Device, Machine


class Check(Struct, kw_only=True):
    framework: str
    case: str
    result: Literal["passed", "failed", "skipped"]
    details: list[str] = []  # what was measured, or why nothing was
    log_tail: str = ""  # of one that failed


class SelfTest(Struct, kw_only=True):
    leakrepro: str
    device: Device
    machine: Machine | None = None
    versions: dict[str, str] = {}
    seconds: float = 0.0
    checks: list[Check] = []

    def count(self, result: str) -> int:
        return sum(check.result == result for check in self.checks)
