"""Curves from real runs, each labelled by what its code is known to do."""

import json

import msgspec
import pytest

from leakrepro.experiments.judging import judge
from leakrepro.record.model import Measurement
from tests.support import DATA, measurement_of

CASES = [json.loads(line) for line in (DATA / "recorded-curves.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["what"])
def test_recorded_curve(case):
    verdict = judge(msgspec.convert(msgspec.to_builtins(measurement_of()) | case["measurement"], Measurement))
    assert verdict.label == case["label"], verdict.reason


def test_a_buffers_bound_ignores_a_reading_from_after_it_was_freed():
    saved = json.loads((DATA / "filling-freed-at-exit.json").read_text())
    verdict = judge(msgspec.convert(msgspec.to_builtins(measurement_of()) | saved, Measurement))
    assert verdict.bound_bytes == pytest.approx(5000 * 100_000, rel=0.2)
