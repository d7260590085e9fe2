"""The hooks in the process that reports. They gather what was measured, show it, and apply the limit."""

import copy
import json
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from leakrepro.files import write_atomically
from leakrepro.suite import summary
from leakrepro.suite.findings import Finding, Ranking, rank, smallest_for

WORKER_KEY = "leakrepro"


class Settings(NamedTuple):
    limit: int | None
    json: Path | None


class Reporting:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._findings: list[Finding] = []
        self._measured: set[str] = set()
        self.problems: list[str] = []
        self._reports: dict[str, dict[str, pytest.TestReport]] = {}  # by test and phase
        self._junit_cases: dict[str, tuple[Any, Any]] = {}
        self._junit: Any = None
        self._ranking: Ranking | None = None

    def add(self, findings: list[Any], measured: list[str], problems: list[str]) -> None:
        self._findings += map(Finding._make, findings)
        self._measured.update(measured)
        self.problems += problems

    def pytest_sessionstart(self) -> None:
        plugins = self._config.pluginmanager.get_plugins()
        self._junit = next((plugin for plugin in plugins if type(plugin).__name__ == "LogXML"), None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """xdist calls this when a worker ends, and twice if it was interrupted. One that crashed has no output."""
        if outcome := getattr(node, "workeroutput", {}).pop(WORKER_KEY, None):
            self.add(*json.loads(outcome))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        reports = self._reports.setdefault(report.nodeid, {})
        if self._settings.limit is not None:
            reports[report.when] = report
            if self._junit and report.when == "call":
                self._junit_cases[report.nodeid] = self._junit.node_reporter(report)

    def finish(self, session: pytest.Session) -> None:
        limit = self._settings.limit
        ranking = rank(self._findings, self._reports, self._measured, self.problems, smallest_for(limit))
        self._ranking = ranking
        for test in ranking.tests:
            if limit is not None and test.is_over(limit):
                given = self._config.option.leakrepro_limit
                self._fail(
                    session, test.main.test, summary.failure(test, given, self._config.invocation_params.dir, 92)
                )
        if self._settings.json:
            try:
                write_atomically(self._settings.json, json.dumps(ranking.as_json(), indent=2).encode() + b"\n")
            except OSError as error:
                ranking.problems.append(f"Cannot write {self._settings.json}: {error.strerror}.")

    def _fail(self, session: pytest.Session, test: str, message: str) -> None:
        """Report the test again, as failed. Only now is it known that no later test frees its memory."""
        reports = self._reports.get(test, {})
        if "call" not in reports or "teardown" not in reports or any(report.failed for report in reports.values()):
            return
        self._withdraw(reports["call"])
        call, teardown = copy.copy(reports["call"]), copy.copy(reports["teardown"])
        call.outcome, call.longrepr = "failed", message
        vars(call).pop("wasxfail", None)
        for report in (call, teardown):
            self._config.hook.pytest_runtest_logreport(report=report)
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _withdraw(self, report: pytest.TestReport) -> None:
        """pytest has no hook to take an outcome back, and would count the test twice."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        stats = getattr(terminal, "stats", {})
        for category, reports in list(stats.items()):
            reports[:] = [other for other in reports if other is not report]
            if not reports:
                del stats[category]
        cases = getattr(self._junit, "node_reporters_ordered", [])
        if self._junit_cases.get(report.nodeid) in cases:
            cases.remove(self._junit_cases[report.nodeid])
            self._junit.stats[report.outcome] -= 1

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        ranking = self._ranking
        if ranking and (self._reports or ranking.problems):
            terminalreporter.section("leakrepro: tests that keep memory")
            width, shows_all = self._config.get_terminal_writer().fullwidth, self._config.option.verbose > 0
            for line in summary.summary(ranking, self._config.invocation_params.dir, width, shows_all):
                terminalreporter.write_line(line)
