"""What release aece5b7 added still works. Add to these tests, and never take from them.

That release saved the files in data/format-1-aece5b7-*. Only the paths in them were shortened.
"""

import json
import os
import platform
import shutil
import subprocess
import sys

from tests.support import DATA, ROOT, unwrapped
from tests.support.git import Project
from tests.support.json_keys import missing_keys

# A team's script, written from that release's manual.
PROGRAM = """
    set -e
    limit=--memory-limit=1GiB
    leakrepro watch $limit --explain --json -- python train.py 8 >watch.json
    leakrepro compare $limit --commits HEAD~ HEAD --json -- python train.py 1 >comparison.json
    leakrepro bisect $limit --commits HEAD~..HEAD --json -- python train.py 1 >bisection.json
    leakrepro sweep $limit batch=8,16,32 --steps 12 --budget 200MiB --json -- python train.py {batch} >sweep.json
    leakrepro minimize $limit --time-budget 1s --unprotected --json -- python train.py 1 >minimization.json
    leakrepro report --json >report.json
    leakrepro check $limit --junit junit.xml -- python train.py 1 || test $? = 1
    python live.py
"""
LIVE = """
    import runpy, sys, leakrepro, leakrepro.errors
    sys.argv[1:] = ["1"]
    with leakrepro.measure(explain=False) as run:
        runpy.run_path("train.py")
    run.save("live.json")
    saved = leakrepro.load("live.json")
    assert (saved.verdict.label, saved.diagnosis.line, saved.record.outcome) == (run.verdict.label, None, "completed")
    try:
        leakrepro.load("missing.json")
    except leakrepro.errors.LeakreproError:
        print(run)
"""
SCRIPT = DATA / "format-1-aece5b7-baseline" / "train.py"


def on_the_path():
    return {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]), "PYTHONPATH": str(ROOT)}


def test_a_program_written_for_it(cli):
    project = Project(cli.folder / "project")
    project.commit("Start", {"train.py": SCRIPT.read_text(), "live.py": LIVE})
    project.commit("Keep the batches", {"train.py": SCRIPT.read_text().replace("KIB = 0", "KIB = 512")})
    done = subprocess.run(
        ["sh", "-c", PROGRAM], cwd=project.folder, env=os.environ | on_the_path(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    answers = {path.stem: json.loads(path.read_text()) for path in project.folder.glob("*.json")}
    for name in ("watch", "comparison", "bisection", "sweep"):
        saved = json.loads((DATA / f"format-1-aece5b7-{name}.json").read_text())
        inner = {key: " ".join(saved[key]) for key in ("verdict", "diagnosis", "boundary", "budget") if key in saved}
        assert missing_keys(answers[name], {"": " ".join(saved), **inner}) == []
    keys = "script lines_before lines_after record cause holder stop trials seconds notes"
    assert missing_keys(answers["minimization"], {"": keys}) == []
    assert missing_keys(answers["report"], {"": "format kind title files notes replaced kept"}) == []
    assert (answers["watch"]["diagnosis"]["holder"], answers["bisection"]["boundary"]["change"]) == ("kept", "began")


def test_its_baseline_with_a_password_is_compared_with_and_loses_the_password_when_updated(cli):
    shutil.copytree(SCRIPT.parent, cli.folder, dirs_exist_ok=True)
    path = cli.folder / "leakrepro-baseline.json"
    path.write_text(path.read_text().replace("x86_64", platform.machine()))
    check = ["check", "--memory-limit=1GiB", "--baseline", path]
    command = ["--", "python", "train.py", "--password", "Madeup7Value", "8"]
    cli.write("train.py", "ballast = b'x' * (100 << 20)\n" + SCRIPT.read_text())

    gate = cli.json(*check, *command, env=on_the_path(), status=1)
    assert [breach["rule"] for breach in gate["checks"][0]["breaches"]] == ["baseline-peak"]
    cli(*check, "--update-baseline", *command, env=on_the_path())
    assert list(json.loads(path.read_text())["checks"]) == ["python train.py --password REDACTED 8"]
    assert "no entry" not in unwrapped(cli(*check, *command, env=on_the_path()).stdout)
