"""What the pytest fixture does once a test calls it."""

import os
import sys
from collections.abc import Callable
from typing import Any

import pytest

from leakrepro.catalog.knobs import flag_name
from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.experiments.check.definition import define_check, read_keys
from leakrepro.experiments.check.gate import run_checks, sum_up
from leakrepro.experiments.check.step_function import scenario_for
from leakrepro.record.gate import Checked, CheckResult
from leakrepro.redaction.public import check_for_the_log
from leakrepro.views.terminal.gate import as_text

Step = Callable[..., object]
_NOT_FOR_A_FUNCTION = ("python", "isolated", "as-of", "as-reported")
_USUAL = (False, sys.executable)


class LeakAssertion:
    def __init__(self, request: pytest.FixtureRequest, folders: pytest.TempPathFactory) -> None:
        self._request = request
        self._folders = folders

    def __call__(
        self,
        workload: Step | str | os.PathLike[str] | None = None,
        *,
        setup: Callable[[], Step] | None = None,
        **keys: Any,
    ) -> CheckResult:
        """`setup` builds and returns the step in the fresh process. `keys` are those of a configured check."""
        __tracebackhide__ = True
        try:
            checked = self._check(workload, setup, keys)
        except LeakreproError as error:
            problem = f"{error}\n{error.detail}".strip()
        else:
            if sum_up([checked.result], None).status == "interrupted":
                raise KeyboardInterrupt
            if checked.result.status == "passed":
                return checked.result
            problem = as_text(check_for_the_log(checked))
        pytest.fail(problem)

    def _check(self, workload: Any, setup: Callable[[], Step] | None, keys: dict[str, Any]) -> Checked:
        if sum(given is not None for given in (workload, setup, keys.get("command"))) != 1:
            raise BadInputError("Give assert_no_leak one of: a step function, a scenario, setup= or command=.")
        if "tolerance" in keys:
            raise BadInputError("tolerance applies to a baseline, and a test has none. Use max_peak or max_growth.")
        if isinstance(workload, str | os.PathLike):
            keys["scenario"] = workload
        elif "command" not in keys:
            if refused := [key for key in keys if flag_name(key) in _NOT_FOR_A_FUNCTION and keys[key] not in _USUAL]:
                raise BadInputError(
                    f"A function runs with the tests' own Python and packages, so {refused[0]} cannot apply. "
                    "Choose releases with with_=[...], or give a scenario or a command."
                )
            folder = self._folders.mktemp("leakrepro")
            keys["scenario"] = scenario_for(setup or workload, setup is not None, folder, self._request.module)
            keys.setdefault("name", self._request.node.name)
        check = define_check(read_keys(keys), self._request.path.parent)
        return next(run_checks([check]))
