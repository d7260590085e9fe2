"""The `report` command and its files."""

import csv
import io
import json
import re

import msgspec
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from leakrepro.cli.report import Template
from leakrepro.errors import BadInputError
from leakrepro.record import layers
from leakrepro.record.model import Release, ScenarioRun
from leakrepro.record.storage import encode
from leakrepro.report import build_attachment, write_attachment
from leakrepro.report.forms import FORMS
from leakrepro.report.ruled_out import ruled_out
from leakrepro.units import MIB
from leakrepro.views.content.digest import Digest, Figure, Series
from tests.support import record_of, unwrapped

GROWING = [100 * MIB + step * MIB for step in range(100)]
SOURCE = "def run(probe):\n    pass\n"


def leak(scenario=None, **changes):
    return record_of(scenario or ScenarioRun(name="made-up", source=SOURCE), live=GROWING, anon=GROWING, **changes)


def text_of(name, result, document=None, **options):
    return build_attachment(document or result, result, **options).files[name].decode()


def test_nothing_is_written_over_without_force(tmp_path):
    (tmp_path / "requirements.txt").write_text("mine")
    record = leak()
    with pytest.raises(BadInputError, match=r"already has requirements\.txt.*--force"):
        write_attachment(record, record, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("requirements.txt", "mine")]
    write_attachment(record, record, tmp_path, force=True)
    assert (tmp_path / "requirements.txt").read_text() != "mine"


def test_force_removes_an_earlier_reports_script_but_not_the_users_own(tmp_path):
    with_source, without = leak(), leak(ScenarioRun(name="no-source"))
    write_attachment(with_source, with_source, tmp_path)
    write_attachment(without, without, tmp_path, force=True)
    assert not (tmp_path / "repro.py").exists()
    (tmp_path / "repro.py").write_text("mine")
    write_attachment(without, without, tmp_path, force=True)
    assert (tmp_path / "repro.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Nothing has been run yet"),
        (["missing.json"], "Cannot read missing.json"),
        (["record.json", "--out", "record.json"], "record.json is not a folder"),
        (["record.json", "--out", ".", "--force"], "would replace record.json"),
        (["record.json", "--redact", "a"], "would match all over"),
        (["record.json", "--template", "caffe"], "pytorch"),
    ],
)
def test_bad_input_gets_one_error(cli, arguments, message):
    saved = encode(leak())
    (cli.folder / "record.json").write_bytes(saved)
    assert message in cli("report", *arguments, status=2).stderr
    assert (cli.folder / "record.json").read_bytes() == saved


def test_making_a_report_runs_nothing_from_the_record(tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')\n{SOURCE}"
    assert "'w')" in text_of("repro.py", leak(ScenarioRun(name="eager", source=source)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("template", Template)
def test_a_template_changes_the_order_and_loses_nothing(template):
    record = leak(log_tail="last words")
    plain, ordered = text_of("report.md", record), text_of("report.md", record, template=template)
    assert re.findall(r"^### (.*)", ordered, re.MULTILINE) == list(FORMS[template])
    assert {line for line in plain.split("\n") if not line.startswith("###")} <= set(ordered.split("\n"))


def test_a_huge_result_still_fits_in_an_issue():
    scenario = ScenarioRun(name="huge", source=SOURCE + "x = 'é'\n" * 20_000)
    record = leak(scenario, traceback="frame\n" * 20_000 + "TheError", warnings=["careful " * 100] * 200)
    digest = Digest("Many", [], ["a", "b"], [["*" * 50, "é"]] * 3000, [], "It leaks.", records=[record])
    report = text_of("report.md", digest, {"format": 1})
    assert len(report) < 65_536
    for kept in ("It leaks.", "TheError", "repro.py is too long", "The rest is in report.html", "- **CPU:**"):
        assert kept in report


def test_a_result_with_no_runs_or_readings_is_still_reported():
    digest = Digest("Nothing ran", [Figure("Peak", "size", [Series("a", [], [])])], [], [], [], "No point ran.")
    assert "No point ran." in text_of("report.md", digest, {"format": 1})
    assert "(no readings)" in text_of("report.md", record_of(outcome="crashed"))


def test_users_text_stays_text():
    text = '=1+1 <img src=x> [a](b) ``` </details> | *b* @team "\n# x'
    scenario = ScenarioRun(name=text, source=f"{SOURCE}# ```\n# </details><b>\n")
    record = leak(scenario, log_tail=f"```\n{text}", warnings=[text], counters={text: list(range(100))})
    files = build_attachment(record, record).files

    html = MarkdownIt("commonmark").enable("table").render(files["report.md"].decode())
    ours = {"h2", "h3", "p", "strong", "pre", "code", "ul", "li", "details", "summary"}
    assert set(re.findall(r"<(\w+)", html)) == ours
    assert html.count("<details>") == html.count("</details>")
    assert b"<img src=x>" not in files["report.html"]
    heading, first, *_ = csv.reader(io.StringIO(files["samples.csv"].decode()))
    assert first[1] == "'" + unwrapped(text)
    assert f"counter: {unwrapped(text)}" in heading
    assert json.loads(files["record.json"])["scenario"]["name"] == text


def test_the_csv_has_every_reading_and_leaves_missing_ones_empty():
    record = record_of(live=[10, None, 30], objects=[1, 2, 3])
    rows = list(csv.DictReader(io.StringIO(text_of("samples.csv", record))))
    found = [(row["step"], row["live_bytes"], row["objects_count"]) for row in rows]
    assert found == [("1", "10", "1"), ("2", "", "2"), ("3", "30", "3")]


@pytest.mark.parametrize(("partial", "claimed"), [(False, True), (True, False)])
def test_caches_are_ruled_out_only_if_all_were_cleared(partial, claimed):
    record = leak(releases=[Release(action="caches", freed={"live": 0}, partial=partial)])
    assert ("Caches that the framework can clear" in text_of("report.md", record)) == claimed


def test_one_process_rules_nothing_out_for_the_others():
    record = leak(releases=[Release(action="gc", freed={"live": 0, layers.TREE: 0})], counters={"traces": [3] * 100})
    assert {"Uncollected garbage", "Retracing"} <= dict(ruled_out(record)).keys()
    record.verdict.layer = layers.TREE
    assert not {"Uncollected garbage", "Retracing"} & dict(ruled_out(record)).keys()


def test_the_cause_that_was_found_is_not_ruled_out():
    record = leak(releases=[Release(action="gc", freed={"live": 0})])
    record.diagnosis = replace(record.diagnosis, cause="garbage-cycles")
    assert "Uncollected garbage" not in dict(ruled_out(record))


def test_only_what_was_measured_is_ruled_out():
    def explanations(record):
        return {name.split()[0] for name, _ in ruled_out(record)}

    releases = [Release(action="gc", freed={"live": 0}), Release(action="caches", freed={"live": 90 * MIB})]
    tested = leak(releases=releases, counters={"compilations": list(range(100)), "traces": [3] * 100})
    assert explanations(leak()) == {"Warm-up", "Fragmentation", "Mapped"}
    assert explanations(tested) - explanations(leak()) == {"Uncollected", "Retracing"}
    resident_only = msgspec.structs.replace(tested, verdict=msgspec.structs.replace(tested.verdict, layer="anon"))
    assert "Fragmentation" not in explanations(resident_only)
    assert not ruled_out(record_of(live=[100 * MIB] * 100))
