"""The attachment of a project, run where the project is not."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import old_python
from tests.support.projects import FILES, PASSWORD, contents, set_up


def run(python, script, cwd, **env):
    command = [python, *(["-I", "-S"] if python == sys.executable else []), script]
    return subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=300)


def report_on(cli, project, *options):
    cli("watch", "--explain", "--memory-limit=1GiB", "--", *project.command, cwd=project.cwd, env=project.env)
    cli.in_process("report", "--out=bug", *options)
    with zipfile.ZipFile(cli.folder / "bug/report.zip") as archive:
        archive.extractall(cli.folder / "unpacked")
    return cli.folder / "unpacked"


@pytest.mark.parametrize("how", ["folder", "src", "editable", "installed"])
def test_the_attachment_shows_the_leak_without_the_project(cli, how):
    asks_its_version = {"acme/__init__.py": "import importlib.metadata\nimportlib.metadata.version('acme-trainer')\n"}
    project = set_up(cli.folder, how, FILES | (asks_its_version if how in ("editable", "installed") else {}))
    unpacked = report_on(cli, project)
    (project.code / "acme").rename(project.code / "gone")
    before = contents(unpacked)

    done = run(sys.executable, "repro.py", unpacked)
    assert "\nResult: LEAK." in done.stdout, done.stderr
    assert "step     140" in done.stdout
    assert contents(unpacked) == before
    names = {path.name for path in before}
    assert ("defaults.ini" in names, "production.ini" in names, "unused.py" in names) == (True, False, False)
    assert not [path for path, content in before.items() if PASSWORD.encode() in content]
    assert "acme" not in (unpacked / "requirements.txt").read_text() + (unpacked / "constraints.txt").read_text()


def test_a_leak_in_a_spawned_process_shows_too(cli):
    main = "import multiprocessing\nfrom .cli import main\nif __name__ == '__main__':\n"
    main += "    multiprocessing.get_context('spawn').Process(target=main).start()\n"
    project = set_up(cli.folder, "folder", FILES | {"acme/__main__.py": main})
    unpacked = report_on(cli, project._replace(command=[sys.executable, "-m", "acme", "train", "--steps=300"]))
    done = run(sys.executable, "repro.py", unpacked)
    assert "\nResult: LEAK." in done.stdout, done.stdout + done.stderr


def test_the_regression_test_passes_once_the_installed_package_is_fixed(cli):
    project = set_up(cli.folder, "installed")
    unpacked, python = report_on(cli, project), project.command[0].with_name("python")
    assert "Result: LEAK." in run(old_python("3.7") or sys.executable, "test_leak.py", unpacked).stderr
    assert "Result: LEAK." in run(python, "test_leak.py", unpacked).stderr

    (project.code / "acme/callbacks.py").write_text(FILES["acme/callbacks.py"].replace(".append(batch)", " = [batch]"))
    (project.code / "acme/cli.py").write_text("# The loop has moved.\n" + FILES["acme/cli.py"])
    done = run(python, "test_leak.py", unpacked)
    assert done.returncode == 0, done.stderr


def test_without_the_project_it_says_what_is_needed_and_runs_where_that_is(cli):
    project = set_up(cli.folder, "installed")
    unpacked = report_on(cli, project, "--without-project")
    assert not (unpacked / "project").exists()
    assert "not standalone: it imports acme" in (unpacked / "report.md").read_text()
    done = run(project.command[0].with_name("python"), "repro.py", unpacked)
    assert (done.returncode, "Growth (" in done.stdout) == (0, True), done.stderr
