"""`compare --commits` and `bisect --commits`, on real repositories."""

import json
import signal
import sys
import venv

import pytest

from leakrepro.experiments.bisect import bisect
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.commits import Commits
from leakrepro.units import MIB
from leakrepro.workload import checkout
from leakrepro.workload.command import Command
from leakrepro.workload.commit import AtCommit
from leakrepro.workload.git import Repository
from leakrepro.workload.options import Options
from tests.support import KEEPER, record_of, unwrapped, wait_until
from tests.support.git import Project

TRAIN = """
    import os, pathlib, time
    from net import layers

    top = pathlib.Path(__file__).resolve().parent.parent
    assert (top / "data/train.txt").read_text() + (top / "notes.txt").read_text() == "ignoreduntracked"
    (top / "out/model.pt").write_text("overwritten")
    (top / "data/cache.txt").write_text("new")
    if layers.KIB and os.environ.get("HANG"):
        print("hanging", flush=True)
        time.sleep(600)
    kept = []
    for step in range(60):
        kept.append(b"x" * (layers.KIB << 10))
        time.sleep(0.006)
"""
# As setuptools writes it for an editable install that is not a plain folder on the path.
FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {!r}) if name == "net" else None
sys.meta_path.append(Finder)
"""
LIMIT = ["--memory-limit", "1GiB"]


@pytest.fixture
def project(cli):
    """A src/ layout with data, an output and uncommitted work. Only `main` leaks, and the work tree would crash."""
    project = Project(cli.folder / "my project")
    start = {"scripts/train.py": TRAIN, "src/net/__init__.py": "", ".gitignore": "data\nout\n.venv"}
    project.commit("Start", start | {"src/net/layers.py": "KIB = 0"})
    project.git("tag", "-a", "v1", "-m", "v1")
    project.commit("Keep the batches", {"src/net/layers.py": "KIB = 512"})
    project.write({"data/train.txt": "ignored", "notes.txt": "untracked", "out/model.pt": "a week of training"})
    project.write({"src/net/layers.py": "raise SystemExit('the work tree ran')", "staged.txt": ""})
    project.git("add", "staged.txt")
    return project


@pytest.mark.parametrize(("own", "default"), [("sha1", "sha256"), ("sha256", "sha1")])
@pytest.mark.parametrize("by", ["variables", "configuration"])
def test_gits_defaults_for_a_new_repository_do_not_apply_to_the_copy(cli, monkeypatch, own, default, by):
    """Only git 2.47 and newer know the configuration's keys."""
    monkeypatch.setenv("GIT_DEFAULT_HASH", own)
    project = Project(cli.folder / "project")
    commit = project.commit("Start", {"train.py": "old"})
    project.git("tag", "v1")
    project.commit("Go on", {"train.py": "new"})
    if by == "variables":
        monkeypatch.setenv("GIT_DEFAULT_HASH", default)
        monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    else:
        settings = f"[init]\ndefaultObjectFormat = {default}\ndefaultRefFormat = reftable"
        monkeypatch.delenv("GIT_DEFAULT_HASH")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(cli.write("gitconfig", settings)))
    with checkout.check_out(Repository(project.folder), commit) as copy:
        assert (copy.folder / "train.py").read_text() == "old"
        assert Repository(copy.folder).git("describe", "--tags", "--dirty") == "v1"


def install(project, kind):
    """The Python of a virtual environment inside the project, where that is installed."""
    venv.create(project.folder / ".venv", symlinks=True)
    site = next(project.folder.glob(".venv/lib/*/site-packages"))
    if kind == "path":
        (site / "net.pth").write_text(str(project.folder / "src"))
    elif kind == "finder":
        (site / "net_finder.py").write_text(FINDER.format(str(project.folder / "src/net/__init__.py")))
        (site / "net.pth").write_text("import net_finder")
    else:
        (site / "net.py").write_text("raise SystemExit('the installed copy ran')")
    return project.folder / ".venv/bin/python"


def copies(cli):
    return list(cli.folder.glob("state/checkouts/*"))


@pytest.mark.parametrize(
    ("kind", "folder", "script"),
    [("path", ".", "scripts/train.py"), ("finder", "scripts", "ABSOLUTE"), ("copy", "scripts", "train.py")],
)
def test_the_commits_own_code_runs_with_the_users_data_and_nothing_is_touched(cli, project, kind, folder, script):
    if kind == "copy":
        project.git("stash", "-q")
        project.git("checkout", "-q", "v1")
        project.commit("Package it", {"pyproject.toml": '[project]\nname = "net"'})
        project.git("tag", "-f", "v1")
        project.commit("Keep the batches", {"src/net/layers.py": "KIB = 512"})
    command = [install(project, kind), script.replace("ABSOLUTE", str(project.folder / "scripts/train.py"))]
    before = project.contents()
    comparison = cli.json("compare", "--commits", "HEAD", "v1", *LIMIT, "--", *command, cwd=project.folder / folder)

    assert [(entry["name"], entry["label"]) for entry in comparison["entries"]] == [("HEAD", "leak"), ("v1", "stable")]
    assert comparison["entries"][0]["record"]["command"]["script"] == str(project.folder / "scripts/train.py")
    assert list(comparison["differences"].keys() - {"steps"}) == ["commit"]
    assert ("uncommitted changes" in "".join(comparison["warnings"])) == (kind != "copy")
    assert project.contents() == before
    assert not copies(cli)


def test_a_bisection_names_the_commit_inside_a_merged_branch(cli, project):
    project.git("checkout", "-q", "-f", "-b", "feature", "v1")
    good = project.commit("Harmless")
    guilty = project.commit("Cache the batches", {"src/net/layers.py": "KIB = 512"})
    project.git("checkout", "-q", "-B", "main", "v1")
    broken = project.commit("Break it", {"scripts/train.py": "syntax error"})
    project.commit("Mend it", {"scripts/train.py": TRAIN})
    project.git("merge", "-q", "--no-ff", "feature", "-m", "Merge")
    command = ["--env", "PYTHONPATH=src", *LIMIT, "--", sys.executable, "scripts/train.py"]
    result = cli("bisect", "--commits", "v1..HEAD", "--out", cli.folder / "b.json", *command, cwd=project.folder)
    found = json.loads((cli.folder / "b.json").read_text())

    assert found["boundary"].items() >= {"before": good, "after": guilty, "change": "began", "skipped": []}.items()
    assert [trial["version"] for trial in found["trials"] if trial["skipped"]] == [broken]
    assert f'began in commit {guilty[:10]} ("Cache the batches")' in unwrapped(result.stdout)
    assert result.stderr.count(", again") == 2
    assert cli.in_process("show", "b.json", "--plot", "b.svg").stdout.startswith(result.stdout)
    cli.in_process("report", "b.json")
    assert f"began in commit {guilty[:10]}" in (cli.folder / "leakrepro-report/report.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_bisection_that_is_stopped_touches_nothing_and_resumes(cli, project, number):
    arguments = ["bisect", "--commits", "v1..", *LIMIT, "--", install(project, "path"), "scripts/train.py"]
    before = project.contents()
    with cli.start(*arguments, cwd=project.folder, env={"HANG": "1"}) as process:
        wait_until(lambda: any("hanging" in log.read_text() for log in cli.folder.glob("state/runs/*.log")))
        process.send_signal(number)
        process.communicate()
    assert project.contents() == before
    assert bool(copies(cli)) == (number == signal.SIGKILL)

    resumed = cli(*arguments, cwd=project.folder)
    assert resumed.stderr.count("measured already") == 1
    assert "Keep the batches" in unwrapped(resumed.stdout)
    assert not copies(cli)


def test_a_scenario_runs_at_each_commit_too(cli):
    project = Project(cli.folder / "project")
    project.commit("Leak", {"keeper.py": KEEPER})
    project.commit("Fix", {"keeper.py": KEEPER.replace("256", "0")})
    comparison = cli.json("compare", "--commits", "HEAD~", "HEAD", "keeper.py", "--steps", 40, cwd=project.folder)

    assert "HEAD stops the leak" in comparison["conclusion"]


@pytest.mark.parametrize(
    ("script", "words"),
    [("{} -I -c ''", "could not be pointed at the commit"), ("cd '{1}'; {0} -c ''", "went back to your work tree")],
)
def test_a_command_that_bypasses_the_copy_is_flagged(cli, project, script, words):
    command = ["--", "sh", cli.write("run.sh", script.format(sys.executable, project.folder))]
    warnings = cli.json("compare", "--commits", "v1", "main", *command, cwd=project.folder)["warnings"]

    assert [words in warning for warning in warnings] == [True, False]  # the second is of uncommitted changes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "--commits", "v9..HEAD"], "no commit 'v9'"),
        (["bisect", "--commits", "v1"], "not a range"),
        (["bisect", "--commits", "v1", "main"], "as v1..main"),
        (["bisect", "--commits", "main..HEAD"], "Give two commits"),
        (["bisect", "--commits", "v1..", "--package", "net"], "Leave out --package"),
        (["compare", "--commits", "main", "HEAD"], "the same commit"),
    ],
)
def test_bad_requests_are_refused(cli, project, arguments, message):
    assert (
        message in cli.in_process(*arguments, "--", "python", "scripts/train.py", status=2, cwd=project.folder).stderr
    )


def test_large_data_is_linked(project, monkeypatch):
    monkeypatch.setattr(checkout, "MAX_COPIED_BYTES", 1000)
    monkeypatch.setattr(checkout, "MAX_FOLDER_FILES", 6)
    project.write({"data/big.bin": "x" * 2000, "../beside/a.txt": "beside"})
    project.write({f"images/cats/{number}.png": "cat" for number in range(9)})
    with checkout.check_out(Repository(project.folder), project.git("rev-parse", "HEAD")) as copy:
        assert set(copy.linked) == {project.folder / "data/big.bin", project.folder / "images/cats"}
        assert (copy.folder / "images/cats/8.png").read_text() == "cat"
        assert (copy.folder / "../beside/a.txt").read_text() == "beside"
    assert (project.folder / "images/cats/8.png").exists()


def test_a_copy_has_the_commits_submodules_and_can_describe_itself(cli, project):
    library = Project(cli.folder / "library")
    library.commit("Old", {"lib.py": "old"})
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(library.folder), "vendor")
    commit = project.commit("Vendor it")
    project.write({"vendor/lib.py": "edited"})
    with checkout.check_out(Repository(project.folder), commit) as copy:
        assert (copy.folder / "vendor/lib.py").read_text() == "old"
        assert Repository(copy.folder).git("describe").startswith("v1-2-")


class Replay(Commits):
    """A commit leaks if it has the file `leak`, and crashes if it has `broken`. No workload is run."""

    def run(self, version, again=False, as_of=None):
        files = self._repository.git("ls-tree", "--name-only", version).split()
        leaks = "leak" in files or {"half", "other-half"} <= set(files)
        live = [50 * MIB + leaks * MIB * step for step in range(100)]
        return record_of(live=live, outcome="crashed" if "broken" in files else "completed", ending="It crashed.")


@pytest.mark.parametrize(
    ("main", "branch", "span", "expected"),
    [
        ("a +leak b", "x y", "start..main", ("a", "+leak", [])),
        ("a b", "x y +leak z", "a..main", ("y", "+leak", [])),
        ("a b", "+leak x", "main..b", ("start", "+leak", [])),
        ("a +half", "+other-half x", "start..main", ("+half", "merge", [])),
        ("a", "x +broken +leak -broken y", "start..main", ("x", "-broken", ["+broken", "+leak"])),
        ("a", "x +leak +broken", "start..main", ("x", "+leak", [])),
        ("a +leak b", "x y", "y..main", ("a", "+leak", [])),
        ("a b", "x +leak y", "b..y", ("x", "+leak", [])),
    ],
    ids=["main", "branch", "reversed", "the merge", "skipped", "broken tip", "from a branch", "diverged"],
)
def test_histories_with_merges(tmp_path, main, branch, span, expected):
    project = Project(tmp_path / "project")
    names = {project.commit("start"): "start"}
    project.git("tag", "start")
    for line, subjects in (("side", branch), ("main", main)):
        project.git("checkout", "-q", "-B", line, "start")
        for subject in subjects.split():
            if subject[0] == "-":
                project.git("rm", "-q", subject[1:])
            names[project.commit(subject, {subject[1:]: ""} if subject[0] == "+" else None)] = subject
            if subject.isalpha():
                project.git("tag", subject)
    project.git("merge", "-q", "--no-ff", "--no-commit", "side")
    project.git("rm", "-qf", "--ignore-unmatch", "broken")
    names[project.commit("merge")] = "merge"
    history = Replay(Repository(project.folder), span, Command(["made-up"]), Options(), RunCache("unused"))
    boundary = bisect(history, None, False).boundary

    assert (names[boundary.before], names[boundary.after], [names[commit] for commit in boundary.skipped]) == expected


def test_saved_runs_depend_on_untracked_code_and_packages_but_not_on_tracked_files(project, monkeypatch):
    project.write({"local_settings.py": ""})
    monkeypatch.chdir(project.folder / "scripts")
    command = Command([str(install(project, "path")), "train.py"])
    files = AtCommit(command, Repository(project.folder), project.git("rev-parse", "v1")).input_files()

    assert {path.name for path in files} == {"local_settings.py", "python", "site-packages"}
