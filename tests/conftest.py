import shutil
import signal
import subprocess

import pytest
from hypothesis import settings

from leakrepro.redaction.public import CI_VARIABLES
from tests.support import ROOT, Cli

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# A test run started in the background or under nohup inherits these as ignored, and so would the commands under test.
for _number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(autouse=True)
def _private_state(tmp_path, monkeypatch):
    """No test reads or writes the developer's own records, or depends on their terminal or CI."""
    monkeypatch.setenv("LEAKREPRO_HOME", str(tmp_path / "state"))
    for name in ("COLUMNS", "NO_COLOR", "FORCE_COLOR", "GITHUB_STEP_SUMMARY", *CI_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="session")
def leaky(tmp_path_factory):
    """The path of a native library that leaks."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    path = tmp_path_factory.mktemp("native") / "libleaky.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-pthread"]
    subprocess.run(["gcc", *flags, ROOT / "tests/recorder/leaky.c", "-o", path], check=True)
    return path
