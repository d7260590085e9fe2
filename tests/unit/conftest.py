"""A unit test starts no process. Here that is an error, and `cli` calls the command in this process."""

import sys

import matplotlib.font_manager  # noqa: F401  # Its first import on a machine runs fc-list.
import pytest

from tests.support.cli import InProcessCli

STARTS_A_PROCESS = {"subprocess.Popen", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.system"}

_is_in_unit_test = False


def _refuse_processes(event, arguments):
    if _is_in_unit_test and event in STARTS_A_PROCESS:
        # This is not an `Exception`, so the code under test does not catch it.
        pytest.fail(f"A unit test may not start a process ({event}{arguments[:2]}). Move it to tests/integration.")


sys.addaudithook(_refuse_processes)


@pytest.hookimpl(wrapper=True)
def _without_processes():
    global _is_in_unit_test
    _is_in_unit_test = True
    try:
        return (yield)
    finally:
        _is_in_unit_test = False


# pytest calls these hooks only for the files in this folder.
pytest_make_collect_report = pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = _without_processes


@pytest.fixture
def cli(tmp_path):
    return InProcessCli(tmp_path)
