"""Which checks to run, and against which baseline."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from leakrepro.catalog.scenario import builtin_paths, builtin_scenarios, find_scenario
from leakrepro.errors import BadInputError, suggest
from leakrepro.experiments.check.config import BASELINE_NAME, EXAMPLE, Config, find_config
from leakrepro.experiments.check.definition import Check, define_check, names_a_file, names_a_scenario
from leakrepro.record.gate import Place


class Plan(NamedTuple):
    checks: list[Check]
    baseline: Path
    baseline_named: bool = False  # The user named the baseline, so it has to exist.


def plan_checks(name: str | None, config_path: str | None, overrides: Mapping[str, Any]) -> Plan:
    """Plan every configured check, or the one that `name` names, or a scenario or command with no configuration."""
    if name is not None and "command" in overrides:
        raise BadInputError(f"Give {name} or a command after `--`, not both.")
    standalone = "command" in overrides or (config_path is None and names_a_file(name or ""))
    config = None if standalone else find_config(config_path)
    if config and config.entries and (name is None or name in config.entries):
        checks = [config.check(check_name, overrides) for check_name in (config.entries if name is None else [name])]
        return Plan(checks, config.baseline or config.path.parent / BASELINE_NAME, config.baseline is not None)
    if name is None and "command" not in overrides:
        missing = f"{config.path} has no checks" if config else "There is no pyproject.toml here or above"
        raise BadInputError(f"{missing}, so nothing was checked. Give a scenario or --config, or add:", EXAMPLE)
    if name is not None and (config_path is not None or not names_a_scenario(name)):
        _refuse_name(name, config, config_path is None)
    scenario = {"scenario": name} if name else {}
    return Plan([define_check({**overrides, **scenario}, Path())], Path(BASELINE_NAME))


def _refuse_name(name: str, config: Config | None, or_scenario: bool) -> None:
    """Raise an error for an unknown check, unless none is configured and the catalogue can give better advice."""
    if config and not or_scenario:
        raise BadInputError(f"{config.path} has no check {name!r}. {suggest(name, config.entries)}")
    if config and config.entries:
        raise BadInputError(
            f"There is no check or scenario {name!r}. {suggest(name, [*config.entries, *builtin_paths()])}"
        )


def plan_catalog(name: str | None, overrides: Mapping[str, Any]) -> Plan:
    """Plan one check for each variant, of every built-in scenario or of the one named."""
    if fixed := [key for key in ("knobs", "variant", "expect", "command") if key in overrides]:
        raise BadInputError(f"--catalog runs each variant as it is declared. Leave out the {fixed[0]}, or --catalog.")
    checks = []
    for scenario in [find_scenario(name)] if name else builtin_scenarios():
        for variant_name, variant in scenario.metadata.variants.items():
            values = {**overrides, "scenario": name or scenario.name, "variant": variant_name}
            check = define_check(values, Path(), None if scenario.builtin else Place(scenario.path))
            as_reported = check.options.as_reported
            expect = (as_reported and variant.expect_reported) or variant.expect
            skip = None
            if expect in (None, "inconclusive"):
                skip = "It declares no verdict to hold it to."
            elif as_reported and not scenario.metadata.reported.versions:
                skip = "It declares no reporter's versions."
            elif check.options.device not in scenario.metadata.devices:
                skip = f"It does not run on the {check.options.device.upper()}."
            checks.append(msgspec.structs.replace(check, expect=expect or check.expect, needs=variant.needs, skip=skip))
    return Plan(checks, Path(BASELINE_NAME))


def take_shard(checks: list[Check], shard: str) -> list[Check]:
    """Return one shard's checks. They are dealt out in turn, so that a slow scenario's variants are spread."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", shard, re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInputError(f"--shard: {shard!r} is not I/N with I from 1 to N. Write one like 1/4.")
    taken = checks[int(match[1]) - 1 :: int(match[2])]
    if not taken:
        raise BadInputError(f"--shard {shard} is empty, so nothing was checked. Use at most {len(checks)} as N.")
    return taken


def choose_baseline(plan: Plan, given: str | None, update: bool) -> Path:
    """Return the baseline's path.

    Only the default file may be absent, since a mistyped path must not switch the comparison off.
    """
    path = plan.baseline if given is None else Path(given).expanduser()
    if (given is not None or plan.baseline_named) and not update and not path.exists():
        raise BadInputError(f"There is no baseline {path}. Check the path, or make it with --update-baseline.")
    return path
