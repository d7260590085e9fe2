"""A run's summary leads with the answer, and its figures do not seem to contradict each other."""

import re

import pytest
from msgspec.structs import replace

from leakrepro.experiments.compare import compare_records
from leakrepro.record.model import Curve, ProcessCurve
from leakrepro.record.peak import PeakBreakdown
from leakrepro.record.storage import encode, load_record
from leakrepro.units import MIB
from leakrepro.views.content import peak, summary
from leakrepro.views.content.comparison import comparison_result
from leakrepro.views.documents.inline import as_html, as_text
from tests.support import ROOT, record_of

STEPS = list(range(1, 101))


def timeline(**layers):
    return Curve(step=STEPS, seconds=[step / 10 for step in STEPS], step_seconds=[None] * 100, layers=layers)


@pytest.mark.parametrize(("draw", "curve"), [(as_text, "Live memory (malloc)\n"), (as_html, "<img")])
def test_the_rate_holder_line_and_fix_come_before_the_curve_and_the_evidence(draw, curve):
    text = draw(load_record(ROOT / "tests/data/format-1-explain.json"))
    places = [text.index(words) for words in ("Memory grows by", "Holder", "Line", "Usual fix", curve, "95%", "Cause")]
    assert places == sorted(places)


def test_a_healthy_run_leads_with_its_verdict():
    assert re.match(r"made-up\n.*\n\nSTABLE: Live memory", as_text(record_of(live=[MIB] * 100)))


@pytest.mark.parametrize(
    ("limit", "outcome", "words"),
    [
        (400, "completed", "300 MiB resident"),
        (250, "out-of-memory", "300 MiB resident"),
        (250, "completed", "does not count the 80 MiB of libraries' code and other mapped files"),
        (210, "completed", "can miss a brief peak"),
    ],
)
def test_a_peak_above_the_limit_is_explained(limit, outcome, words):
    readings = timeline(tree=[200 * MIB] * 100, tree_resident=[280 * MIB] * 100)
    record = record_of(live=[MIB] * 100, outcome=outcome, peak_bytes=300 * MIB, timeline=readings)
    record.settings.memory_limit_bytes = limit * MIB
    assert dict(summary.facts(record))["Peak"].endswith(words)


def test_two_different_peaks_each_say_what_they_cover():
    record = record_of(live=[MIB] * 100, peak_bytes=870 * MIB)
    breakdown = PeakBreakdown(bytes=538 * MIB, device="cpu", parts={})
    assert peak.heading(record, replace(breakdown, bytes=870 * MIB)) == "Peak of 870 MiB"
    assert "not yet written to" in peak.heading(record, replace(breakdown, bytes=900 * MIB))
    record.processes = [ProcessCurve(pid=pid, name="python") for pid in (1, 2)]
    assert dict(summary.facts(record))["Peak"] == "870 MiB resident, in all processes together"
    assert peak.heading(record, breakdown).startswith("Peak of 538 MiB in one process alone")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("fixed_level", [300, 500, 900])
def test_a_comparison_draws_a_small_leak_apart_from_its_fix(tmp_path, workers, fixed_level):
    others = {"processes": [ProcessCurve(pid=pid, name="python") for pid in range(workers)]}
    others["timeline"] = timeline(tree=[2000 * MIB] * 100)
    runs = {
        "leak": record_of(live=[0] + [500 * MIB + step * MIB // 20 for step in STEPS[1:]], **others),
        "fix": record_of(live=[0] + [fixed_level * MIB] * 99, **others),
    }
    for name, record in runs.items():
        (tmp_path / f"{name}.json").write_bytes(encode(record))
    [figure] = comparison_result(compare_records([tmp_path / f"{name}.json" for name in runs])).figures
    leak, fix = figure.series
    assert figure.title.startswith("Live memory (malloc): growth since step")
    assert (leak.y[0], max(fix.y)) == (0, 0)
    assert leak.y[-1] == pytest.approx(5 * MIB, rel=0.1)
