"""The `assert_no_leak` fixture and `--leakrepro`. pytest loads this file at every start, so it imports only pytest."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from leakrepro.testing import LeakAssertion


@pytest.fixture
def assert_no_leak(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> LeakAssertion:
    """Call it with a step function or a scenario, which is run in a fresh process and must not leak."""
    from leakrepro.testing import LeakAssertion

    return LeakAssertion(request, tmp_path_factory)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("leakrepro", "which tests keep memory (each option turns on --leakrepro)").addoption
    add("--leakrepro", action="store_true", help="Say which tests keep memory, with the holder and the line.")
    add("--leakrepro-json", metavar="FILE", help="Write the result to this file too.")
    add("--leakrepro-limit", metavar="SIZE", help="Fail each test that keeps more than this, such as 10MiB.")
    add("--leakrepro-mine", metavar="PACKAGE", action="append", help="An installed package that is your own code.")


def _is_wanted(options: object) -> bool:
    names = ("leakrepro_json", "leakrepro_limit", "leakrepro_mine")
    return getattr(options, "leakrepro", False) or any(getattr(options, name, None) is not None for name in names)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The recorder starts before the project is imported, so that it knows the blocks that a test only resizes."""
    if _is_wanted(early_config.known_args_namespace):
        from leakrepro.suite.plugin import start_recorder

        start_recorder(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if _is_wanted(config.option) and not config.option.help:
        from leakrepro.suite.plugin import configure

        configure(config)
