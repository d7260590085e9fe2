"""The package, installed away from this checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support import KEEPER, ROOT, old_python, unwrapped

pytestmark = pytest.mark.network
LIMIT = "--memory-limit=512MiB"
LEAK = """
    import time
    kept = []
    for step in range(400):
        kept.append(b"x" * 200_000)
        time.sleep(0.004)
"""


def call(*command, cwd, **variables):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy, so that no stale build folder can hide a missing file."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "*.so")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def wheel(source):
    call(sys.executable, "-m", "build", "--installer", "uv", cwd=source)  # the wheel is made from the source archive
    return next((source / "dist").glob("*.whl")).as_uri()


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    call("git", "init", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Copy", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("publish", [wheel, git_url])
def test_installs_and_runs_a_scenario(cli, source, publish):
    home, uv = cli.folder, (sys.executable, "-m", "uv")
    url = publish(source)
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=home)
    call(*uv, "pip", "install", "--python", "env", f"leakrepro[lua] @ {url}", cwd=home)
    shutil.rmtree(source)
    leakrepro, python = home / "env/bin/leakrepro", home / "env/bin/python"

    record = json.loads(call(leakrepro, "run", "seq2seq-luajit", "--variant", "short", "--json", cwd=home))
    assert record["verdict"]["label"] == "stable"
    assert call(python, "-c", "import importlib.util as u; print(u.find_spec('scenarios'))", cwd=home) == "None\n"
    # Each of these needs a file that is not a module of the package.
    call(leakrepro, "new", "mine", cwd=home)
    call(leakrepro, "report", "--out", "report", cwd=home)
    cli.write("train.py", LEAK)
    record = json.loads(call(leakrepro, "watch", "--json", LIMIT, "--", python, "train.py", cwd=home))
    assert (record["warnings"], record["diagnosis"]["allocated_line"]) == ([], 4)


def test_without_a_compiler_it_installs_and_finds_the_holder(cli, source):
    home = cli.folder
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=home)
    call(sys.executable, "-m", "uv", "pip", "install", "--python", "env", source, cwd=home, CC="no-such-compiler")
    leakrepro, python = home / "env/bin/leakrepro", home / "env/bin/python"
    cli.write("train.py", LEAK)
    record = json.loads(call(leakrepro, "watch", "--explain", "--json", LIMIT, "--", python, "train.py", cwd=home))
    assert (record["verdict"]["label"], record["diagnosis"]["holder"], record["allocations"]) == ("leak", "kept", [])
    assert "without a C compiler" in unwrapped(call(leakrepro, "doctor", cwd=home))


def test_installs_and_works_on_python_3_10(cli, source):
    if (oldest := old_python("3.10")) is None:
        pytest.skip("Python 3.10 is not installed")
    home = cli.folder
    call(oldest, "-m", "venv", "--without-pip", "env", cwd=home)
    call(sys.executable, "-m", "uv", "pip", "install", "--python", "env", source, cwd=home)
    leakrepro, python = home / "env/bin/leakrepro", home / "env/bin/python"
    cli.write("keeper.py", KEEPER)
    cli.write("pyproject.toml", '[[tool.leakrepro.check]]\nscenario = "keeper.py"\nknobs = { kib = 0 }')
    cli.write(
        "train.py",
        """
        import leakrepro
        password, kept = f"{__name__}-letmein", []
        for _ in range(60):
            kept.append(b"x" * 2**20)
            leakrepro.step()
        """,
    )

    assert "flax-lstm" in call(leakrepro, "list", cwd=home)
    assert "LEAK" in call(leakrepro, "run", "keeper.py", LIMIT, cwd=home)
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    action = next(step["run"] for step in steps if step.get("id") == "check")
    inputs = f"INPUT_PYTHON={python}", f"INPUT_ARGS={LIMIT}", f"RUNNER_TEMP={home}", "GITHUB_OUTPUT=outputs"
    assert "PASSED" in call("env", *inputs, "bash", "-eo", "pipefail", "-c", action, cwd=home)
    record = json.loads(call(leakrepro, "watch", "--json", LIMIT, "--", python, "train.py", cwd=home))
    assert (record["verdict"]["label"], record["versions"]["python"][:4]) == ("leak", "3.10")
    call(leakrepro, "report", cwd=home)
    assert 'f"{__name__}REDACTED"' in (home / "leakrepro-report/repro.py").read_text()
