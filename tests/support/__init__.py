"""Helpers for the tests. Those that most tests need are gathered here; import the others from their modules."""

from tests.support.cli import unwrapped
from tests.support.paths import DATA, PROGRAMS, ROOT
from tests.support.pythons import old_python
from tests.support.records import measurement_of, record_of
from tests.support.waiting import wait_until
from tests.support.workloads import KEEPER

__all__ = ["DATA", "KEEPER", "PROGRAMS", "ROOT", "measurement_of", "old_python", "record_of", "unwrapped", "wait_until"]
