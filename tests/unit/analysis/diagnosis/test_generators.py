"""A generator that only its loop refers to is found by one path while it runs, and by another while it waits."""

import pytest

from leakrepro.record.inspection import Contents, Holder, Inspection, Snapshot
from leakrepro.units import KIB
from tests.support import record_of

RATE, STEPS, GAP = 100 * KIB, 200, 30
RUNNING, WAITING = ("seen", "batches"), ("<batches>.<locals>.seen", None)


def diagnosis_of(*sightings):
    """Each sighting is for one pair of snapshots: the scope, the path, and whether the one before had it too."""

    def contents(step):
        return Contents(bytes=RATE * step, length=step, objects=step + 1)

    snapshots = []
    for number, sighting in enumerate(sightings, 1):
        step = number * GAP
        for scope in ("script", "libraries"):
            snapshots.append(Snapshot(scope=scope, since=(step - GAP) / 10, seconds=step / 10))
            if sighting and sighting[0] == scope:
                (path, function), before = sighting[1], contents(step - GAP) if sighting[2] else Contents()
                seen = {"path": path, "function": function, "before": before, "after": contents(step)}
                snapshots[-1].holders = [Holder(names=["seen"], file="job.py", kind="list", **seen)]
    return record_of(live=[RATE * step for step in range(STEPS)], inspection=Inspection(snapshots=snapshots)).diagnosis


@pytest.mark.parametrize(
    "sightings",
    [
        [("script", RUNNING, False), ("libraries", WAITING, False), None, ("script", WAITING, False), None, None],
        [None, ("libraries", WAITING, False), ("script", WAITING, False), ("script", WAITING, True), None, None],
        [None, ("script", RUNNING, False), None, None, ("libraries", WAITING, False), None],
    ],
)
def test_sightings_by_either_path_are_one_holder(sightings):
    found = diagnosis_of(*sightings)
    assert (found.cause, found.holder, found.also) == ("python-objects", WAITING[0], [])


def test_memory_that_a_holder_was_seen_to_have_is_not_called_native():
    found = diagnosis_of(None, None, None, None, ("script", RUNNING, True), None)
    assert found.cause != "native-memory"
