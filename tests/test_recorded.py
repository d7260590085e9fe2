"""Curves from real runs, each labelled by what its code is known to do."""

import json

import msgspec
import pytest

from leakrepro.experiments.judging import judge
from leakrepro.record.model import Measurement
from tests.support import ROOT, measurement_of

DATA = ROOT / "tests" / "data"
CASES = [json.loads(line) for line in (DATA / "recorded-curves.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["what"])
def test_recorded_curve(case):
    verdict = judge(msgspec.convert(msgspec.to_builtins(measurement_of()) | case["measurement"], Measurement))
    assert verdict.label == case["label"], verdict.reason


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("path", sorted(DATA.glob("format-*.json")), ids=lambda path: path.stem)
def test_a_saved_result_of_each_format_opens_whole(cli, path):
    assert contains(cli.json("show", path), json.loads(path.read_text()))
    assert cli("show", path).stdout


def test_a_buffers_bound_ignores_a_reading_from_after_it_was_freed():
    saved = json.loads((DATA / "filling-freed-at-exit.json").read_text())
    verdict = judge(msgspec.convert(msgspec.to_builtins(measurement_of()) | saved, Measurement))
    assert verdict.bound_bytes == pytest.approx(5000 * 100_000, rel=0.2)
