"""Run a user's tests in a pytest of their own."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from tests.support import ROOT, unwrapped


def run_pytest(cli, tests, *arguments):
    """What each test failed with, or None."""
    cli.write("test_theirs.py", tests)
    command = [sys.executable, "-m", "pytest", "-p", "leakrepro.pytest_plugin", "--junitxml=results.xml", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [*command, "--basetemp=temp"], cwd=cli.folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    cases = ElementTree.parse(cli.folder / "results.xml").iter("testcase")
    return {case.get("name"): unwrapped(case[0].get("message")) if len(case) else None for case in cases}
