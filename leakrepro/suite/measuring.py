"""The hooks in a process that runs tests. Each test is one of the recorder's periods."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import pytest

from leakrepro.probe.interpreter.unpatched import posix, time
from leakrepro.probe.program import files
from leakrepro.probe.program.roots import Root
from leakrepro.probe.recorder.periods import Periods
from leakrepro.source.files import Sources
from leakrepro.suite.findings import Finding
from leakrepro.suite.judging import Judge
from leakrepro.suite.packages import installed_with_tests
from leakrepro.suite.survey import FIXTURE, TEST, Survey, Variables, variables_of_modules, without_collector

Wrapper = Generator[None, Any, None]


class Outcome(NamedTuple):
    """What one process has measured."""

    findings: list[Finding]
    measured: list[str]
    problems: list[str]


class Measuring:
    """Its wrappers are the innermost, so what pytest does around each phase falls in period zero."""

    def __init__(self, config: pytest.Config, periods: Periods, smallest: int) -> None:
        self._config, self._periods, self._smallest = config, periods, smallest
        self._pid = posix.getpid()
        self._numbers: dict[str, int] = {}  # the period of each test
        self._items: dict[int, pytest.Item] = {}
        self._ended: dict[str, None] = {}
        self._stack = [0]  # The last is the present period.
        self._latest = self._last_called = 0
        self._fixtures: dict[Any, None] = {}  # the definitions of the session's fixtures
        self._failures: list[tuple[int, weakref.ref[Any]]] = []  # each period that raised, and pytest's record of that
        self._survey: Survey | None = None
        self._problems: list[str] = []
        self._is_interrupted = False
        self._seconds = 0.0  # The first look took this long, inside a test's teardown.

    def _push(self, period: int) -> None:
        self._stack.append(period)
        self._periods.enter(period)

    def _pop(self) -> None:
        del self._stack[max(1, len(self._stack) - 1) :]
        self._periods.enter(self._stack[-1])

    def _phase(self, item: pytest.Item) -> Wrapper:
        self._latest = self._numbers.setdefault(item.nodeid, len(self._numbers) + 1)
        self._items[self._latest] = item
        self._push(self._latest)
        try:
            yield
        finally:
            del self._stack[1:]
            self._periods.enter(0)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        self._survey = None  # A plugin may run the last test again.
        yield from self._phase(item)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        self._last_called = self._numbers.get(item.nodeid, 0)
        yield from self._phase(item)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        if nextitem is None and self._fixtures and posix.getpid() == self._pid:
            with contextlib.suppress(AssertionError):  # The session is not set up if this test was skipped first.
                item.session.addfinalizer(functools.partial(self._before_session_teardown, item))
        yield from self._phase(item)
        self._ended[item.nodeid] = None
        if self._survey:
            with self._guarded():
                self._survey.after_teardown(self._latest)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope == "function":
            yield
            return
        if fixturedef.scope in ("session", "package"):
            self._fixtures[fixturedef] = None
        # Finalizers run in reverse order, so these two enclose the fixture's own.
        fixturedef.addfinalizer(self._pop)
        self._push(0)
        yield
        self._pop()
        fixturedef.addfinalizer(functools.partial(self._push, 0))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        outcome = yield
        if call.excinfo and item.nodeid in self._numbers:
            self._failures.append((self._numbers[item.nodeid], weakref.ref(call.excinfo)))
        if self._seconds and not outcome.excinfo:
            report = outcome.get_result()
            report.duration, self._seconds = max(0.0, report.duration - self._seconds), 0.0

    def _before_session_teardown(self, item: pytest.Item) -> None:
        began = time.perf_counter()
        self._push(0)
        if hasattr(self._config.hook, "pytest_timeout_cancel_timer"):  # The look is no part of the test's time.
            self._config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            with self._guarded():
                self._look().before_teardown()
        except KeyboardInterrupt:  # If it went on, the fixtures would never be torn down.
            self._is_interrupted = True
        self._seconds = time.perf_counter() - began

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Nothing that goes wrong here may change how the suite ends."""
        try:
            yield
        except Exception as error:
            self._problems.append(f"The measurement failed: {error!r}.")

    def _look(self) -> Survey:
        files.add_mine(installed_with_tests({str(item.path) for item in self._items.values()}, files.installed))
        survey = Survey(self._periods, self._smallest, variables_of_modules(self._config.pluginmanager.get_plugins()))
        survey.look_at_own(self._variables([self._items[period] for period in sorted(survey.periods)]))
        self._survey = survey
        return survey

    def _variables(self, items: list[pytest.Item]) -> Variables:
        """What pytest keeps for the user: the session's fixtures, and each test's `self` and parameters."""
        for fixture in self._fixtures:
            if fixture.cached_result:
                file = getattr(getattr(fixture.func, "__code__", None), "co_filename", "")
                yield Root(file, FIXTURE, 1), {fixture.argname: fixture.cached_result[0]}
        for item in items:
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            instance = getattr(vars(item).get("_obj"), "__self__", None)
            yield Root(str(item.path), TEST, 1), {**parameters, "self": instance}

    def _on_record(self) -> set[int]:
        """The periods whose traceback is still alive, and with it the test's variables."""
        periods = {period for period, record in self._failures if record() is not None}
        return periods | {self._last_called} if hasattr(sys, "last_traceback") else periods

    def finish(self, session: pytest.Session) -> Outcome:
        """A test that was interrupted is not measured, since its own variables and fixtures are still alive."""
        if self._is_interrupted:
            raise KeyboardInterrupt
        if self._ended:
            with self._guarded():
                survey = self._survey or self._look()
                survey.collect_garbage()
                raised = {period for period, _ in self._failures}
                tests = {self._numbers[name]: name for name in self._ended}
                kept = [kept for kept in survey.finish(session, raised, self._on_record()) if kept.period in tests]
                with without_collector():  # Parsing makes many objects, and each collection would go through the heap.
                    findings = Judge(tests, self._periods.released, Sources()).findings(kept, self._smallest)
                return Outcome(findings, list(self._ended), list(filter(None, [survey.problem])))
        return Outcome([], [], self._problems)
