"""What every test gets: a clean environment, a private state folder, and the command."""

# ruff: noqa: E402

import os
import signal

import pytest

from tests.environment import clean_environment

# This comes before the other imports, because libraries read variables as they load.
VARIABLES_BY_MARK = clean_environment()
pytest.register_assert_rewrite("tests.support")

import psutil
from hypothesis import settings

from tests.support.cli import Cli
from tests.support.package_index import serving_index

# Most tests wait for a program that sleeps, so one worker would leave its core idle for half of the time.
WORKERS_PER_CORE = 2.5
BYTES_PER_WORKER = 2 << 30

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# A test run started in the background or under nohup inherits these as ignored, and so would the commands under test.
for _number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    cores = len(os.sched_getaffinity(0))
    if all("unit" in argument.split("/") for argument in config.args):
        return min(cores, 4)
    return max(1, min(int(WORKERS_PER_CORE * cores), psutil.virtual_memory().available // BYTES_PER_WORKER))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """A worker starts in the clean environment, so it has to be told what was removed."""
    node.workerinput["variables_by_mark"] = VARIABLES_BY_MARK


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        VARIABLES_BY_MARK.update(config.workerinput["variables_by_mark"])


@pytest.fixture(autouse=True)
def _environment(request, tmp_path, monkeypatch):
    """No test reads or writes the developer's own records."""
    monkeypatch.setenv("LEAKREPRO_HOME", str(tmp_path / "state"))
    for mark in request.node.iter_markers():
        for name, value in VARIABLES_BY_MARK.get(mark.name, {}).items():
            monkeypatch.setenv(name, value)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A made-up package index, which pip's settings name as the only one."""
    with serving_index(tmp_path, monkeypatch) as server:
        yield server
