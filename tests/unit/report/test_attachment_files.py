"""The `report` command and its files."""

import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from leakrepro.cli.report import Template
from leakrepro.errors import BadInputError
from leakrepro.record.model import ScenarioRun
from leakrepro.record.storage import encode
from leakrepro.report import build_attachment, write_attachment
from leakrepro.report.content import describe
from leakrepro.report.forms import FORMS
from leakrepro.report.issue import render_issue
from leakrepro.report.repro import make_repro
from leakrepro.units import MIB
from leakrepro.views.content.kinds import result_of
from leakrepro.views.content.result import Figure, Result, Series
from leakrepro.views.content.run import run_result
from leakrepro.views.documents.plot import render_plot
from tests.support import record_of, unwrapped

GROWING = [100 * MIB + step * MIB for step in range(100)]
SOURCE = "def run(probe):\n    pass\n"


def leak(scenario=None, **changes):
    return record_of(scenario or ScenarioRun(name="made-up", source=SOURCE), live=GROWING, anon=GROWING, **changes)


def text_of(name, document, **options):
    return build_attachment(result_of(document), **options).files[name].decode()


def test_nothing_is_written_over_without_force(tmp_path):
    (tmp_path / "requirements.txt").write_text("mine")
    record = leak()
    with pytest.raises(BadInputError, match=r"already has requirements\.txt.*--force"):
        write_attachment(run_result(record), tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("requirements.txt", "mine")]
    write_attachment(run_result(record), tmp_path, force=True)
    assert (tmp_path / "requirements.txt").read_text() != "mine"


def test_force_removes_an_earlier_reports_script_but_not_the_users_own(tmp_path):
    with_source, without = leak(), leak(ScenarioRun(name="no-source"))
    write_attachment(run_result(with_source), tmp_path)
    write_attachment(run_result(without), tmp_path, force=True)
    assert not (tmp_path / "repro.py").exists()
    (tmp_path / "repro.py").write_text("mine")
    write_attachment(run_result(without), tmp_path, force=True)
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
    result = Result({}, "Many", "It leaks.", [], [record], headings=["a", "b"], rows=[["*" * 50, "é"]] * 3000)
    report = render_issue(describe(result, make_repro(record, record)), None)
    assert len(report) < 65_536
    for kept in ("It leaks.", "TheError", "repro.py is too long", "The rest is in report.html", "- **CPU:**"):
        assert kept in report


def test_a_result_with_no_runs_or_readings_is_still_reported():
    result = Result({}, "Nothing ran", "No point ran.", [Figure("Peak", "size", [Series("a", [], [])])], [])
    assert "No point ran." in render_issue(describe(result, None), None)
    assert render_plot(result, "png")
    assert "(no readings)" in text_of("report.md", record_of(outcome="crashed"))


def test_users_text_stays_text():
    text = '=1+1 <img src=x> [a](b) ``` </details> | *b* @team "\n# x'
    scenario = ScenarioRun(name=text, source=f"{SOURCE}# ```\n# </details><b>\n")
    record = leak(scenario, log_tail=f"```\n{text}", warnings=[text], counters={text: list(range(100))})
    files = build_attachment(run_result(record)).files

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
