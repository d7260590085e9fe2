"""The GitHub Action and the CI examples: linted, and their scripts run."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import KEEPER, ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
needs_actionlint = pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")


def lint(cli, workflow):
    (cli.folder / ".git").mkdir()  # actionlint finds local actions from a repository's root
    shutil.copy(ROOT / "action.yml", cli.folder)
    cli.write(".github/workflows/memory.yml", workflow)
    done = subprocess.run(["actionlint"], cwd=cli.folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@needs_actionlint
def test_the_example_workflow_uses_the_action_rightly(cli):
    workflow = (ROOT / "examples/ci/github.yml").read_text().replace("OWNER/leakrepro@REVISION", "./")
    assert lint(cli, workflow) == (0, "")


@needs_actionlint
def test_the_actions_own_steps(cli):
    """actionlint reads only workflows, so the steps are put in one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    assert lint(cli, yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})) == (0, "")


def run_script(cli, script, **variables):
    cli.write("toy.py", KEEPER)
    checks = '[[check]]\nname = "{}"\nscenario = "toy.py"\nknobs = {{ kib = 0 }}\n'
    config = checks.format("first") + checks.format("second")
    cli.write("my checks.toml", config)
    cli.write("pyproject.toml", config.replace("[[", "[[tool.leakrepro."))
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=cli.folder, env=environment).returncode


def names_in(junit):
    return [case.get("name") for case in ElementTree.parse(junit).iter("testcase")]


def test_the_actions_script_passes_on_its_inputs_and_the_exit_status(cli):
    step = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "check")
    inputs = dict.fromkeys(step["env"], "") | {"INPUT_PYTHON": sys.executable, "INPUT_CONFIG": "my checks.toml"}
    inputs |= {"INPUT_SHARD": "2/2", "INPUT_ARGS": "--max-peak '1 MiB' --env 'A=$(touch expanded)'"}
    cli.write("shlex.py", "raise SystemExit('the project hid a library')")
    assert run_script(cli, step["run"], RUNNER_TEMP=str(cli.folder), GITHUB_OUTPUT="outputs", **inputs) == 1
    outputs = dict(line.split("=", 1) for line in (cli.folder / "outputs").read_text().splitlines())
    assert names_in(f"{outputs['results']}/junit.xml") == ["second"]
    assert not (cli.folder / "expanded").exists()


def test_the_gitlab_script_writes_the_report_that_it_declares(cli):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["memory"]
    script = "\n".join(['leakrepro() { "$PYTHON" -m leakrepro "$@"; }', *job["script"]])
    assert run_script(cli, script, PYTHON=sys.executable, CI_NODE_INDEX="1", CI_NODE_TOTAL=str(job["parallel"])) == 0
    assert names_in(cli.folder / job["artifacts"]["reports"]["junit"]) == ["first"]
