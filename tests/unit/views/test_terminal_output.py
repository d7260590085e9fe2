"""Charts and summaries, as they are printed."""

from xml.etree import ElementTree

import numpy as np
import pytest

from leakrepro.record.model import ScenarioRun
from leakrepro.record.storage import encode
from leakrepro.units import MIB
from leakrepro.views.terminal.chart import Line, draw_chart
from tests.support import record_of, unwrapped

RISING = 100 * MIB + MIB * np.arange(100)


def save(cli, **record):
    (cli.folder / "r.json").write_bytes(encode(record_of(**{"live": RISING, "anon": RISING} | record)))


def test_chart_goes_through_its_points():
    rows = draw_chart([Line([0, 1, 2], [0, 100 * MIB, 0])], width=33, height=5, unicode=False).plain.splitlines()
    assert rows[0].startswith("   100 MiB +")
    assert rows[4].startswith("     0 MiB +")
    top = [index for index, cell in enumerate(rows[0][12:]) if cell != " "]
    assert 8 <= min(top) <= 10 <= max(top) <= 12
    assert rows[4][12] != " " != rows[4][32]
    assert rows[4][22] == " "


def test_a_flat_curve_is_drawn_flat():
    jitter = 300 * MIB + np.random.default_rng(0).normal(0, 5000, 100)
    rows = draw_chart([Line(range(100), jitter.tolist())], width=60, height=7, unicode=True).plain.splitlines()
    assert sum(bool(row[12:].strip()) for row in rows[:7]) == 1


@pytest.mark.parametrize("arguments", [("show", "r.json"), ("list",), ("show", "flax-lstm")])
def test_piped_narrow_ascii_output_is_clean(cli, arguments):
    save(cli)
    text = cli(*arguments, env={"COLUMNS": "60", "PYTHONIOENCODING": "ascii"}).stdout
    assert text.isascii()
    assert "\x1b" not in text
    assert "??" not in text
    assert all(len(line) <= 60 and line == line.rstrip() for line in text.splitlines())


def test_users_text_stays_text(cli):
    text = "[red]$x^$[/] <b> :smile: \x1b]0;title\x07 é"
    save(cli, scenario=ScenarioRun(name=text, note=text), warnings=[text])
    shown = cli("show", "r.json", "--plot", "curve.svg").stdout
    assert shown.count("[red]$x^$[/] <b> :smile: \\x1b]0;title\\x07 é") == 3
    assert ElementTree.parse(cli.folder / "curve.svg").getroot().tag.endswith("svg")
    assert "\\x07 ?" in cli("show", "r.json", env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(("curve", "words"), [([MIB] * 100, "No longer reproduces"), (RISING, "reproduces the report")])
def test_says_whether_an_old_report_reproduces(cli, curve, words):
    scenario = ScenarioRun(name="old", expect="stable", expect_reported="leak", reported_versions={"lib": "1.0"})
    save(cli, scenario=scenario, live=curve, anon=curve)
    assert words in unwrapped(cli("show", "r.json").stdout)


def test_a_note_is_withheld_when_the_verdict_contradicts_it(cli):
    save(cli, scenario=ScenarioRun(name="fixed", expect="stable", note="Padding cures it."))
    text = unwrapped(cli("show", "r.json").stdout)
    assert "Padding cures it" not in text
    assert "expected to be: stable" in text
