"""The hooks in the process that reports. They gather what was measured, show it, and apply the limit."""

import copy
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from leakrepro.files import write_atomically
from leakrepro.suite import summary
from leakrepro.suite.findings import Finding, Ranking, Total, rank, smallest_for


class Settings(NamedTuple):
    limit: int | None
    json: Path | None


class Reporting:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings, self._folder = config, settings, config.invocation_params.dir
        self._findings: list[Finding] = []
        self._measured: set[str] = set()
        self._problems: list[str] = []
        self._reports: dict[str, dict[str, pytest.TestReport]] = {}  # by test and phase
        self._junit_cases: dict[str, Any] = {}
        self._junit: Any = None
        self._ranking: Ranking | None = None

    def add(self, findings: list[Any], measured: list[str], problems: list[str]) -> None:
        self._findings += map(Finding._make, findings)
        self._measured.update(measured)
        self._problems += problems

    def pytest_sessionstart(self) -> None:
        plugins = self._config.pluginmanager.get_plugins()
        self._junit = next((plugin for plugin in plugins if type(plugin).__name__ == "LogXML"), None)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        reports = self._reports.setdefault(report.nodeid, {})
        if self._settings.limit is not None:
            reports[report.when] = report
            if self._junit and report.when == "call":
                self._junit_cases[report.nodeid] = self._junit.node_reporter(report)

    def finish(self, session: pytest.Session) -> None:
        limit = self._settings.limit
        ranking = rank(self._findings, self._reports, self._measured, self._problems, smallest_for(limit))
        self._ranking = ranking
        over = []
        for test in filter(self._can_fail, ranking.tests):
            if limit is not None and test.is_surely_over(limit):
                over.append(test)
            elif limit is not None and test.is_over(limit):
                ranking.problems.append(f"{test.main.test} is not failed, since that memory may not be its own.")
        if over:
            self._fail(over)
        is_unchecked = limit is not None and ranking.unmeasured and not ranking.measured
        if is_unchecked:
            ranking.problems.append("--leakrepro-limit could not be checked, so the run fails.")
        if (over or is_unchecked) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._settings.json:
            try:
                write_atomically(self._settings.json, json.dumps(ranking.as_json(), indent=2).encode() + b"\n")
            except OSError as error:
                ranking.problems.append(f"Cannot write {self._settings.json}: {error.strerror}.")

    def _can_fail(self, test: Total) -> bool:
        """One that has failed already keeps its own message."""
        reports = self._reports.get(test.main.test, {})
        return {"call", "teardown"} <= set(reports) and not any(report.failed for report in reports.values())

    def _fail(self, tests: list[Total]) -> None:
        """Report the tests again, as failed. Only now is it known that no later test frees their memory."""
        limit, width = self._config.option.leakrepro_limit, shutil.get_terminal_size().columns
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write(f"\nOver --leakrepro-limit {limit}: ")
        self._withdraw([self._reports[test.main.test]["call"] for test in tests], getattr(terminal, "stats", {}))
        for test in tests:
            call, teardown = (copy.copy(self._reports[test.main.test][phase]) for phase in ("call", "teardown"))
            call.outcome, call.longrepr = "failed", summary.failure(test, limit, self._folder, width)
            vars(call).pop("wasxfail", None)
            for report in (call, teardown):
                self._config.hook.pytest_runtest_logreport(report=report)

    def _withdraw(self, reports: list[pytest.TestReport], stats: dict[str, list[Any]]) -> None:
        """pytest has no hook to take an outcome back, and would count each test twice."""
        withdrawn = set(map(id, reports))
        for category in list(stats):
            stats[category] = [report for report in stats[category] if id(report) not in withdrawn]
            if not stats[category]:
                del stats[category]
        cases = getattr(self._junit, "node_reporters_ordered", [])
        for report in reports:
            if self._junit_cases.get(report.nodeid) in cases:
                cases.remove(self._junit_cases[report.nodeid])
                self._junit.stats[report.outcome] -= 1

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        ranking = self._ranking
        if ranking and (self._reports or ranking.problems):
            terminalreporter.section("leakrepro: tests that keep memory")
            width, shows_all = self._config.get_terminal_writer().fullwidth, self._config.option.verbose > 0
            for line in summary.summary(ranking, self._folder, width, shows_all):
                terminalreporter.write_line(line)
