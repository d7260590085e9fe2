"""`check`, through the real command."""

import json
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import KEEPER, ROOT, unwrapped, wait_until
from tests.support.checks import HEALTHY, LEAKING, configure


def test_a_scenario_needs_no_configuration_and_takes_its_knobs(cli):
    cli.write("toy.py", KEEPER)
    assert "PASSED toy: Stable over 200 steps" in cli("check", "toy.py", "--kib", 0).stdout
    ascii_only = {"PYTHONIOENCODING": "ascii", "COLUMNS": "60"}
    text = cli("check", "toy.py", "--expect", "leak", "--max-growth", "64k", status=1, env=ascii_only).stdout
    assert "It grows by 256 KiB a step, over the limit of 64 KiB." in unwrapped(text).replace("260 KiB", "256 KiB")
    assert "Live memory (malloc)\n" in text
    assert "?" not in text


def test_every_output_of_a_mixed_gate(cli):
    configure(cli, **{"ok": HEALTHY, "a,b: <i>100%": LEAKING, "crash": 'scenario = "crash.py"'})
    summary = cli.write("summary.md", "Earlier.\n")
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_WORKSPACE": str(cli.folder)}
    done = cli("check", "--json", "--junit", "out/junit.xml", "--out", "out", status=1, env=on_github)

    gate = json.loads(done.stdout)
    assert (gate["format"], gate["kind"], gate["status"]) == (1, "check", "failed")
    assert [check["status"] for check in gate["checks"]] == ["passed", "failed", "unmeasured"]
    assert [check["attachment"] is not None for check in gate["checks"]] == [False, True, False]
    attachment = cli.folder / gate["checks"][1]["attachment"]
    assert attachment.parent == cli.folder / "out"
    assert json.loads((attachment / "record.json").read_text())["verdict"]["label"] == "leak"

    suite = ElementTree.parse(cli.folder / "out/junit.xml").find("testsuite")
    assert [suite.get(total) for total in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suite[1].get("name") == "a,b: <i>100%"
    assert "Live memory (malloc)" in suite[1].find("failure").text
    assert "ValueError: <b>&" in suite[2].find("error").get("message")

    obeyed = commands_obeyed(done.stderr)
    assert len(obeyed) == 2
    assert obeyed[0].startswith("::error title=leakrepro%3A a%2Cb%3A <i>100%25 failed,file=pyproject.toml,line=5::Exp")
    assert "\n::error::forged\n" in done.stderr

    markdown = summary.read_text()
    assert markdown.startswith("Earlier.\n## leakrepro: 1 passed, 1 failed, 1 not measured")
    assert r"### a,b: \<i\>100%" in markdown
    assert "hunter22" not in done.stdout + done.stderr + markdown + (cli.folder / "out/junit.xml").read_text()
    assert "````text\nTraceback" in markdown


def commands_obeyed(log):
    """As GitHub's runner reads a log."""
    obeyed, resume = [], None
    for line in map(str.strip, log.splitlines()):
        if resume:
            resume = None if line == resume else resume
        elif line.startswith("::stop-commands::"):
            resume = f"::{line.removeprefix('::stop-commands::')}::"
        elif line.startswith("::"):
            obeyed.append(line)
    return obeyed


def test_a_crash_or_a_missing_framework_is_never_green(cli):
    cli.write("absent.py", "import no_such_framework\ndef run(probe): pass")
    configure(cli, ok=HEALTHY, absent='scenario = "absent.py"', crash='scenario = "crash.py"')
    text = cli("check", status=3).stdout
    assert "no_such_framework" in text
    assert text.endswith("1 passed, 2 not measured.\n")
    assert "::stop-commands" not in text


def test_a_name_a_shard_and_flags_narrow_a_configured_gate(cli):
    configure(cli, ok=HEALTHY + "\nsteps = 5", leaks=LEAKING)
    (check,) = cli.json("check", "--shard", "1/2")["checks"]
    assert [(run["steps"], run["label"]) for run in check["runs"]] == [(5, "inconclusive"), (100, "stable")]
    (check,) = cli.json("check", "ok", "--steps", 60)["checks"]
    assert [run["steps"] for run in check["runs"]] == [60]


TRAIN = """
    import sys, time
    import leakrepro

    print("training", file=open("runs", "a"))
    print("::error::chatter")
    kept = []
    for _ in range(300):
        kept.append(b"x" * int(sys.argv[1]))
        time.sleep(0.005)  # Steps that take no time can all pass while the probe's thread waits for a core.
        leakrepro.step()
"""


def test_a_command_runs_once_in_the_files_folder_unless_it_may_run_again(cli):
    cli.write("project/train.py", TRAIN)
    cli.write("project/leaks.toml", f'[[check]]\ncommand = ["{sys.executable}", "train.py", 8192]')
    env = {"PYTHONPATH": str(ROOT)}
    gate = cli.json("check", "--config", "project/leaks.toml", status=1, env=env)
    assert gate["checks"][0]["verdict"]["bytes_per_step"] == pytest.approx(8192, rel=0.1)
    assert (cli.folder / "project/runs").read_text().count("training") == 1
    gate = cli.json("check", "--rerun", "--steps", 5, "--", sys.executable, "project/train.py", 0, env=env)
    assert [run["steps"] for run in gate["checks"][0]["runs"]] == [5, 100]
    cli("check", "--", sys.executable, "project/train.py", "not a number", status=3, env=env)


def test_a_baseline_catches_the_code_under_test_growing(cli):
    cli.write("model.py", "MIB = 20")
    scenario = "import model\ndef run(probe):\n    kept = b'x' * (model.MIB << 20)\n    list(probe.steps())\n"
    cli.write("train.py", scenario)
    configure(cli, train='scenario = "train.py"\nsteps = 20')
    cli("check", "--update-baseline")
    assert str(cli.folder) not in (cli.folder / "leakrepro-baseline.json").read_text()
    cli("check")
    cli.write("model.py", "MIB = 20 * 3")
    assert "(the baseline's" in unwrapped(cli("check", status=1).stdout)
    cli("check", "--no-baseline")
    cli.write("train.py", scenario + "# edited\n")
    assert "scenario source was" in unwrapped(cli("check", status=3).stdout)


VARIANTS = """\
    # /// script
    # [tool.leakrepro.variants]
    # default = { expect = "leak" }
    # old = { knobs = { kib = 1 }, expect = "leak", needs = "msgspec<0.1" }
    # fixed = { knobs = { kib = 0 }, expect = "stable", needs = "msgspec>=0.1" }
    # wrong = { knobs = { kib = 512 }, expect = "stable" }
    # ///"""


def test_the_catalogue_holds_variants_to_their_verdicts_and_skips_with_a_reason(cli):
    cli.write("toy.py", VARIANTS + KEEPER)
    checks = cli.json("check", "--catalog", "toy.py", status=1)["checks"]
    statuses = {check["name"]: check["status"] for check in checks}
    assert statuses == {"toy/default": "passed", "toy/old": "skipped", "toy/fixed": "passed", "toy/wrong": "failed"}
    assert checks[1]["message"].startswith("It needs msgspec<0.1, and this is msgspec ")
    assert "nothing was checked" in cli("check", "--catalog", "toy.py", "--shard", "2/4", status=3).stdout


@pytest.mark.framework
def test_a_shard_of_the_built_in_catalogue(cli):
    pytest.importorskip("lupa")
    (check,) = cli.json("check", "--catalog", "seq2seq-luajit", "--shard", "3/100")["checks"]
    assert (check["name"], check["verdict"]["label"]) == ("seq2seq-luajit/short", "stable")


def test_an_interruption_stops_the_gate_and_keeps_its_results(cli):
    cli.write("slow.py", "import time\ndef run(probe):\n    open('began', 'w').close()\n    time.sleep(100)")
    configure(cli, slow='scenario = "slow.py"', ok=HEALTHY)
    with cli.start("check", "--json") as process:
        wait_until(Path(cli.folder, "began").exists)
        process.send_signal(signal.SIGINT)
        gate = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, gate["status"]) == (130, "interrupted")
    assert [len(check["runs"]) for check in gate["checks"]] == [1, 0]
