"""The `compare` command, on scenarios that need no library."""

import json
import signal

import pytest

from leakrepro.record.storage import encode
from leakrepro.units import KIB, MIB
from tests.support import KEEPER, record_of, unwrapped, wait_until

CACHE = """
    # /// script
    # [tool.leakrepro]
    # steps = 60
    # [tool.leakrepro.variants.default]
    # role = "reported"
    # [tool.leakrepro.variants.bounded]
    # role = "fix"
    # knobs = { keep = false }
    # [tool.leakrepro.variants.placebo]
    # role = "fix"
    # knobs = { mode = "placebo" }
    # [tool.leakrepro.variants.old-only]
    # knobs = { mode = "refuse" }
    # needs = "library<2"
    # ///
    import pathlib
    import time

    def run(probe, *, keep: bool = True, mode: str = "plain", kib: int = 256):
        if mode == "refuse":
            probe.refuse("This needs an older library.")
        kept = []
        for step in probe.steps():
            if keep:
                kept.append(b"x" * (kib << 10))
            if mode == "crash" and step == 5:
                raise ValueError("broken on purpose")
            if mode == "hang":
                pathlib.Path("hanging").touch()
                time.sleep(600)
"""


def entries_of(document):
    return {entry["name"]: entry for entry in document["entries"]}


def test_says_which_fix_works_and_can_be_drawn_again(cli):
    cli.write("cache.py", CACHE)
    result = cli("compare", "cache.py", "--out", "c.json", "--plot", "c.svg", "--env", "MY_TOKEN=hunter2")

    said = unwrapped(result.stdout)
    assert "bounded stops the leak" in said
    assert "placebo still leaks at much the same rate" in said
    assert "old-only: This needs an older library." in said
    assert "bounded" in (cli.folder / "c.svg").read_text()
    assert cli.in_process("show", "c.json").stdout == result.stdout

    saved = (cli.folder / "c.json").read_text()
    document = json.loads(saved)
    effects = {name: entry["contrast"] and entry["contrast"]["effect"] for name, entry in entries_of(document).items()}
    assert effects == {"default": None, "bounded": "fixes", "placebo": "none"}
    assert (document["kind"], document["format"]) == ("comparison", 1)
    assert document["command"] == ["compare", "cache.py", "--env", "MY_TOKEN=<redacted>"]
    assert "hunter2" not in saved


def test_repeats_take_turns_and_flags_reach_every_variant(cli):
    cli.write("cache.py", CACHE)
    result = cli("compare", "cache.py", "bounded", "--repeat", 2, "--kib", 512, "--json")

    assert [line.split()[1] for line in result.stderr.splitlines()[:4]] == ["default:", "bounded:"] * 2
    rates = entries_of(json.loads(result.stdout))["default"]["spreads"]["bytes_per_step"]["values"]
    assert rates == pytest.approx([512 * KIB] * 2, rel=0.05)


def test_a_knobs_values_stand_in_for_variants(cli):
    cli.write("keeper.py", KEEPER)
    document = cli.json("compare", "keeper.py", "base=200,20", "--kib", 0, "--steps", 40, "--memory-limit", "128MiB")

    assert "Against base=200, which runs out of memory, base=20 fits" in document["conclusion"]


def test_a_crash_keeps_the_other_results(cli):
    cli.write("cache.py", CACHE)
    result = cli("compare", "cache.py", "default", "mode=crash", "bounded", status=3)

    assert "broken on purpose" in result.stderr
    assert "bounded stops the leak" in unwrapped(result.stdout)
    assert "mode=crash crashed" in unwrapped(result.stdout)


def test_an_interrupted_comparison_keeps_what_it_has(cli):
    cli.write("cache.py", CACHE)
    with cli.start("compare", "--in-place", "cache.py", "default", "mode=hang", "bounded", "--json") as process:
        wait_until((cli.folder / "hanging").exists)
        process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate(timeout=60)[0])

    assert (process.returncode, document["outcome"]) == (130, "interrupted")
    assert entries_of(document)["default"]["label"] == "leak"
    assert list(document["skipped"]) == ["bounded"]


def test_the_reporters_versions_stand_beside_todays(cli, index):
    index.publish("tinynet", "1.0", "2020-02-01", code="KEPT = 256 << 10")
    index.publish("tinynet", "2.0", "2021-02-01", code="KEPT = 0")
    cli.write(
        "old.py",
        """
        # /// script
        # dependencies = ["tinynet"]
        # [tool.leakrepro]
        # steps = 60
        # reported = { versions = { tinynet = "1.0" } }
        # ///
        import tinynet

        def run(probe):
            kept = [b"x" * tinynet.KEPT for _ in probe.steps()]
        """,
    )
    both = cli.json("compare", "old.py", "--as-reported", "--isolated")
    assert both["conclusion"].startswith("Against default (as reported), which leaks")
    assert "default (today) does not leak" in both["conclusion"]
    assert both["differences"]["package tinynet"] == {"default (as reported)": "1.0", "default (today)": "2.0"}

    not_installed = cli.json("compare", "old.py", "--with", "tinynet==1.0")
    assert list(entries_of(not_installed)) == ["default (with tinynet==1.0)"]
    assert "needs tinynet" in not_installed["skipped"]["default (today)"]


@pytest.mark.framework
def test_a_built_in_scenarios_fix_on_the_real_library(cli):
    pytest.importorskip("torch", reason="needs the torch extra")
    document = cli.json("compare", "seq2seq-clones", "checkpointing", "--steps", 4, "--memory-limit", "2GiB")

    contrast = entries_of(document)["checkpointing"]["contrast"]
    assert (contrast["against"], contrast["changes"]["peak_bytes"]) == ("default", "lower")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cache.py", "bonded"], "Did you mean bounded?"),
        (["cache.py", "kib=1,x"], "kib must be a whole number"),
        (["cache.py", "kib=" + ",".join(map(str, range(40)))], "at most 32"),
        (["cache.py", "keeper.py"], "give the records"),
        (["keeper.py"], "as in kib=A,B"),
        (["a.json"], "nothing to be compared with"),
        (["a.json", "./a.json"], "given twice"),
        (["a.json", "missing.json"], "Cannot read missing.json"),
        (["a.json", "b.json", "--repeat", "3"], "not run again"),
        (["a.json", "b.json", "--out", "a.json"], "so it stays"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, arguments, message):
    cli.write("cache.py", CACHE)
    cli.write("keeper.py", KEEPER)
    for name in ("a.json", "b.json"):
        (cli.folder / name).write_bytes(encode(record_of(live=[MIB * step for step in range(100)])))

    assert message in cli.in_process("compare", *arguments, status=2).stderr
    assert not list(cli.folder.glob("state/runs/*"))
