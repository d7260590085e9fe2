"""Read the options, start the recorder, and register the hooks."""

import importlib.util
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable
from leakrepro.suite.findings import Finding, smallest_for
from leakrepro.suite.reporting import Reporting, Settings
from leakrepro.suite.workers import Sender, Workers
from leakrepro.units import parse_size

if TYPE_CHECKING:
    from leakrepro.probe.recorder.periods import Periods
    from leakrepro.suite.measuring import Measuring

_RECORDER: "pytest.StashKey[Periods | str]" = pytest.StashKey()


def start_recorder(config: pytest.Config) -> "Periods | str":
    """Return the running recorder, or else the reason why there is none."""
    if _RECORDER not in config.stash:
        try:
            if sys.platform != "linux":
                raise OSError("leakrepro measures on Linux only")
            from leakrepro.probe.recorder.periods import Periods

            config.stash[_RECORDER] = periods = Periods()
            config.add_cleanup(periods.stop)
        except OSError as error:
            config.stash[_RECORDER] = f"Nothing was measured: {error}."
    return config.stash[_RECORDER]


def configure(config: pytest.Config) -> None:
    recorder, is_worker = start_recorder(config), hasattr(config, "workerinput")
    try:
        settings = _settings(config, is_worker)
        measuring = None if isinstance(recorder, str) else _measuring(config, recorder, settings)
    except BadInputError as error:
        raise pytest.UsageError(str(error)) from None
    if isinstance(recorder, str) and settings.limit is not None:
        raise pytest.UsageError(f"--leakrepro-limit cannot be checked. {recorder}")
    problems = [recorder] if isinstance(recorder, str) else []
    if is_worker:
        plugins: list[object] = [measuring, _WorkerEnding(measuring, problems, Sender(config))]
    else:
        reporting, workers = Reporting(config, settings), Workers()
        plugins = [measuring, reporting, workers, _Ending(measuring, problems, reporting, workers)]
    for plugin in filter(None, plugins):
        config.pluginmanager.register(plugin, f"leakrepro-{type(plugin).__name__.strip('_').lower()}")


def _settings(config: pytest.Config, is_worker: bool) -> Settings:
    limit, file = config.option.leakrepro_limit, config.option.leakrepro_json
    path = None if file is None or is_worker else config.invocation_params.dir / Path(file).expanduser()
    if path:
        require_writable(path, "Give --leakrepro-json another file.")
        if path.exists() and not _may_replace(path):
            raise BadInputError(f"--leakrepro-json: {file} exists, and is not an earlier result. Choose another file.")
    return Settings(None if limit is None else parse_size(limit, "--leakrepro-limit"), path)


def _may_replace(path: Path) -> bool:
    """With its value left out, the option takes the name of a file of tests."""
    try:
        content = path.read_bytes()
        return not content or {"leakrepro", "tests"} <= set(json.loads(content))
    except (OSError, ValueError, TypeError):
        return False


def _measuring(config: pytest.Config, periods: "Periods", settings: Settings) -> "Measuring":
    from leakrepro.probe.program import files
    from leakrepro.suite.measuring import Measuring
    from leakrepro.suite.packages import projects_at

    names = [name.strip() for text in config.option.leakrepro_mine or [] for name in text.split(",")]
    for name in names:
        if not _is_installed(name):
            raise BadInputError(f"--leakrepro-mine: {name!r} is not installed. Give a name that `pip list` shows.")
    files.add_mine([*names, *projects_at(config.rootpath)])
    return Measuring(config, periods, smallest_for(settings.limit))


def _is_installed(name: str) -> bool:
    from importlib.metadata import distributions

    package = name.partition(".")[0]
    return bool(package and (importlib.util.find_spec(package) or any(distributions(name=name))))


def _outcome(
    session: pytest.Session, measuring: "Measuring | None", problems: list[str]
) -> tuple[list[Finding], list[str], list[str]]:
    try:
        return measuring.finish(session) if measuring else ([], [], problems)
    except KeyboardInterrupt:  # The fixtures must still be torn down.
        session.exitstatus = pytest.ExitCode.INTERRUPTED
        return [], [], ["The search for holders was interrupted."]


class _WorkerEnding:
    def __init__(self, measuring: "Measuring | None", problems: list[str], sender: Sender) -> None:
        self._measuring, self._problems, self._sender = measuring, problems, sender

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._sender.announce_search()
        self._sender.send(_outcome(session, self._measuring, self._problems))


class _Ending:
    def __init__(
        self, measuring: "Measuring | None", problems: list[str], reporting: Reporting, workers: Workers
    ) -> None:
        self._measuring, self._problems, self._reporting, self._workers = measuring, problems, reporting, workers

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """This comes before the JUnit file and the list of failures are written, so they include the limit's."""
        self._reporting.add(*_outcome(session, self._measuring, self._problems))
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            terminal = session.config.pluginmanager.get_plugin("terminalreporter")
            problems = self._workers.wait(lambda text: terminal and terminal.write(f"\n{text}\n", flush=True))
            self._reporting.add([], [], problems)
        for outcome in self._workers.outcomes():
            self._reporting.add(*outcome)
        self._reporting.finish(session)
