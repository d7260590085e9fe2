"""Run one module of someone else's tests, and write a JSON line with each test's outcome as soon as it is known.

Usage: run_tests.py RESULTS MODULE [TEST...]. It runs in the Python under test, which has no leakrepro.
"""

import importlib
import json
import os
import sys
import unittest
from collections.abc import Iterator
from typing import Any

RUNNER = os.getpid()
LONGEST_DETAIL = 1500
LEFT_OUT = (".test_print_exception_gh_102056",)  # On a busy machine it can run for ever, also alone.


def note(test: str, outcome: str, detail: str = "") -> None:
    if os.getpid() == RUNNER:  # A test's forked child can come back here.
        with open(RESULTS, "a", encoding="utf-8") as file:
            print(json.dumps([test, outcome, detail[-LONGEST_DETAIL:]]), file=file)


class Results(unittest.TestResult):
    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.note_and_forget(test.id())

    def note_and_forget(self, name: str) -> None:
        problems = [detail for _, detail in self.errors + self.failures]
        outcome = "failed" if problems or self.unexpectedSuccesses else "skipped" if self.skipped else "passed"
        note(name, outcome, "\n".join(problems))
        self.errors, self.failures, self.skipped, self.unexpectedSuccesses = [], [], [], []

    def startTest(self, test: unittest.TestCase) -> None:
        if self.errors or self.skipped:
            self.note_and_forget(f"the set-up before {test.id()}")
        super().startTest(test)


def flatten(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def run_unittest(module: str, only: list[str]) -> None:
    if module.startswith("test."):
        importlib.import_module("test.support").use_resources = {}  # This leaves out those that need a network.
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    wanted = (test for test in flatten(suite) if not only or test.id() in only)
    suite = unittest.TestSuite(test for test in wanted if not test.id().endswith(LEFT_OUT))
    results = Results()
    unittest.TestSuite([suite]).run(results)  # One of the tests needs a stack as deep as the usual runner's.
    results.note_and_forget("the last tear-down")


class PytestPlugin:
    def __init__(self, only: list[str]) -> None:
        self._only = only

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self._only:
            items[:] = [item for item in items if item.nodeid in self._only]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            note(report.nodeid, report.outcome, report.longreprtext if report.failed else "")


def run_pytest(package: str, only: list[str]) -> None:
    import pytest

    folder = os.path.dirname(importlib.import_module(package.rpartition(".")[0]).__file__)
    options = ["-q", "-m", "not slow", "-p", "no:cacheprovider", "--rootdir", folder, "--tb=short"]
    pytest.main([*options, os.path.join(folder, "tests")], plugins=[PytestPlugin(only)])


if __name__ == "__main__":
    RESULTS, name, *wanted = sys.argv[1:]
    run = run_pytest if name.startswith("numpy.") else run_unittest
    run(name, wanted)
