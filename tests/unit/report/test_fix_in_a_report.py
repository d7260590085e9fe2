"""`report` of a fix, and of a run that has one."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from leakrepro.experiments.fix.patch import make_patch
from leakrepro.files import state_dir
from leakrepro.record.model import CommandRun
from leakrepro.record.packages import OwnModule
from leakrepro.record.storage import encode
from leakrepro.report.fix import find_proven_fix
from leakrepro.source.patches import unified_diff, written_diffs
from tests.support.cli import InProcessCli
from tests.support.fixes import FAILED, fix_of
from tests.support.privacy import HUB_TOKEN, everything_in

SCRIPT = f'import util\nTOKEN = "{HUB_TOKEN}"\nkept = []\nfor step in range(9):\n    kept.append(loss)\n'
# The hunk starts inside the string, so only the whole file shows that these lines are a password.
MODULE = 'PASSWORD = """\nfirst line\nsecond line\nthird line\nplum walrus tuba\n"""\ncache = {}\n'


@pytest.fixture
def cli(tmp_path):
    cli = InProcessCli(tmp_path)
    cli.write("train.py", SCRIPT)
    cli.write("util.py", MODULE)
    return cli


def fix_with(cli, files, **changes):
    folder = cli.folder
    command = CommandRun(argv=["python", "train.py"], cwd=str(folder), script=str(folder / "train.py"), source=SCRIPT)
    patch, _ = make_patch({folder / name: text.encode() for name, text in files.items()}, folder)
    return fix_of(command, proof={"diff": patch.decode()}, **changes)


def report(cli, document, *options, status=0):
    (cli.folder / "saved.json").write_bytes(encode(document))
    cli("report", "saved.json", "--out", "bug", *options, status=status)
    return {path.name: path.read_text() for path in (cli.folder / "bug").glob("*.*") if path.suffix not in ".png.zip"}


EDITS = {"train.py": SCRIPT.replace("(loss)", "(loss.item())"), "util.py": MODULE.replace("{}", "Lru(8)")}


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_report_has_the_proven_fix_without_the_secrets_in_its_diff(cli, is_applied):
    failed = replace(FAILED, reason="It printed DB_PASSWORD=otter-lamp-91 instead.")
    fix = fix_with(cli, EDITS | {"requirements.txt": "numpy>=2\n", ".env": "A=quince\n"}, tried=[failed])
    for name, text in EDITS.items() if is_applied else ():
        cli.write(name, text)
    files = report(cli, fix, "--template=pytorch")
    for line in ("-    kept.append(loss)\n+    kept.append(loss.item())", "+cache = Lru(8)", "+numpy>=2"):
        assert line in files["fix.patch"]
    assert f"```diff\n{files['fix.patch']}```" in files["report.md"]
    assert json.loads(files["record.json"])["proof"]["diff"] == files["fix.patch"]
    for part in ("Memory leak of 1 MiB a step", "**Proven:**", "| after | stable |", ".env is not attached", "Drop"):
        assert part in files["report.md"]
    published = everything_in(cli.folder / "bug")
    private = (HUB_TOKEN, "plum walrus", "otter-lamp", "=quince", str(cli.folder))
    assert [word for word in private if word.lower() in published] == []


def test_a_diff_stays_text(cli):
    files = report(cli, fix_with(cli, {"train.py": SCRIPT + '"""\n```\n<script>alert(1)</script>\n"""\n'}))
    assert "````diff" in files["report.md"]
    assert "&lt;script&gt;alert(1)" in files["report.html"]


@pytest.mark.parametrize("options", [["--without-project"], []])
def test_a_module_that_is_gone_or_private_is_left_out_of_the_diff(cli, options):
    fix = fix_with(cli, EDITS)
    if not options:
        (cli.folder / "util.py").unlink()
    files = report(cli, fix, *options)
    assert "loss.item()" in files["fix.patch"]
    assert "util.py is not attached" in files["report.md"]
    assert "Lru(8)" not in "".join(files.values())


def test_with_nothing_proven_it_lists_the_trials_and_drops_an_earlier_patch(cli):
    report(cli, fix_with(cli, EDITS))
    files = report(cli, fix_with(cli, {}, proven=False), "--force")
    assert f"| changes results | {FAILED.reason} |" in files["report.md"]
    assert "fix.patch" not in files


def test_the_real_patch_is_never_replaced_by_the_redacted_one(cli):
    cli.write("bug/fix.patch", "mine")
    assert report(cli, fix_with(cli, EDITS), "--force", status=2) == {"fix.patch": "mine"}


def test_a_run_is_reported_with_a_fix_only_if_that_is_for_the_same_program(cli):
    fix = fix_with(cli, EDITS)
    (state_dir() / "runs").mkdir(parents=True, exist_ok=True)
    (state_dir() / "runs" / "1.json").write_bytes(encode(fix))
    (state_dir() / "runs" / "2.json").write_bytes(encode(fix)[:200])
    run = fix.before
    files = report(cli, run)
    assert "loss.item()" in files["fix.patch"]
    assert json.loads(files["record.json"])["kind"] == "run"
    edited = OwnModule(name="util", file=str(cli.folder / "util.py"))
    for other in (
        replace(run, command=replace(run.command, source=SCRIPT + "pass\n")),
        replace(run, command=replace(run.command, script_argv=["--fast"])),
        replace(run, imported=["numpy"], packages={"numpy": "9"}),
        replace(run, own_modules=[edited], created="2020-01-01T00:00:00+00:00"),
    ):
        assert find_proven_fix(other) is None


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "@@ d\n", "é\x0c\n", "e"]), max_size=30).map("".join)


@settings(derandomize=True, deadline=None)
@given(LINES, LINES)
def test_a_written_diff_leads_from_either_text_to_the_other(old, new):
    diffs = list(written_diffs(unified_diff(Path("a b.py"), old.encode(), new.encode()).decode()))
    found = [(diff.name, diff.applied(old), diff.applied(new, reverse=True)) for diff in diffs]
    assert found == ([] if old == new else [("a b.py", new, old)])
