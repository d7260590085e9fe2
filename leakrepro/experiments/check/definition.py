"""One check, from the keys that define it: in a configuration file, as flags, or in a test."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from leakrepro.catalog.knobs import flag_name
from leakrepro.catalog.metadata import MAX_STEPS
from leakrepro.catalog.scenario import builtin_paths, find_scenario
from leakrepro.errors import BadInputError, suggest
from leakrepro.record.gate import Place
from leakrepro.runner.envs.requirements import combine
from leakrepro.units import parse_duration, parse_memory_limit, parse_size
from leakrepro.workload.base import Workload
from leakrepro.workload.command import Command
from leakrepro.workload.options import Options
from leakrepro.workload.scenario import ScenarioWorkload

NO_LEAK = "no-leak"
ANY = "any"
EXPECTATIONS = (NO_LEAK, ANY, "leak", "plateau", "stable", "oversized")


class Check(msgspec.Struct, kw_only=True, frozen=True):
    name: str
    workload: Workload
    options: Options
    expect: str = NO_LEAK
    max_peak: int | None = None
    max_gpu_peak: int | None = None
    max_gpu_driver_peak: int | None = None
    max_growth: int | None = None
    max_steps: int | None = None
    tolerance: float = 0.05
    rerun: bool = True
    defined_at: Place | None = None
    command: Sequence[str] = ()  # empty for a scenario
    needs: str | None = None  # a requirement without which it is skipped
    skip: str | None = None  # why it is skipped in any case

    @property
    def is_named_after_its_command(self) -> bool:
        return self.name == name_of({"command": self.command})

    @property
    def steps(self) -> int | None:
        """Return the number of steps, or None for a command that runs to its own end."""
        return self.options.steps or self.workload.steps


Reader = Callable[[Any, str], Any]  # A reader takes a value and its key, and returns the checked value.


def _typed(kind: Any, wanted: str) -> Reader:
    def read(value: object, key: str) -> Any:
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError:
            raise BadInputError(f"{key} must be {wanted}, not {value!r}.") from None

    return read


def _whole(low: int, high: int) -> Reader:
    def read(value: object, key: str) -> int:
        if not re.fullmatch(r"\d{1,18}", str(value), re.ASCII) or not low <= int(str(value)) <= high:
            raise BadInputError(f"{key} must be a whole number from {low} to {high:,}, not {value!r}.")
        return int(str(value))

    return read


def _choice(*choices: str) -> Reader:
    def read(value: object, key: str) -> str:
        word = re.sub(r"[_ ]", "-", str(value).strip().lower())
        if word not in choices:
            raise BadInputError(f"{key} cannot be {value!r}. Choose from: {', '.join(choices)}.")
        return word

    return read


def _text(value: object, key: str) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise BadInputError(f"{key} must be text in quotes, not {value!r}.")
    return str(value).strip()


def _size(value: object, key: str) -> int:
    return parse_size(str(value), key)


def _rate(value: object, key: str) -> int:
    return _size(re.sub(r"\s*(/|\ba\b|\bper\b)\s*step\s*$", "", str(value), flags=re.IGNORECASE), key)


def _share(value: object, key: str) -> float:
    if not (match := re.fullmatch(r"\s*(\d{1,4}(?:\.\d+)?)\s*%\s*", str(value))):
        raise BadInputError(f'{key}: {value!r} is not a percentage. Write one like "10%".')
    return float(match[1]) / 100


def _word(value: object, key: str) -> str:
    """Read an argument or a variable's value.

    Floats and booleans need quotes, since TOML would hand over 1.10 as 1.1, and true as True.
    """
    if type(value) not in (str, int) and not isinstance(value, os.PathLike):
        raise BadInputError(f"{key}: put {value!r} in quotes, so that it is passed on as written.")
    if "\0" in str(value):
        raise BadInputError(f"{key}: {value!r} holds a null character. Take it out.")
    return str(value)


def _command(value: object, key: str) -> list[str]:
    if not isinstance(value, list | tuple) or not value:
        raise BadInputError(f'{key} must be a list of words, such as ["python", "train.py"], not {value!r}.')
    return [_word(word, key) for word in value]


def _variables(value: object, key: str) -> dict[str, str]:
    table = _typed(dict[str, Any], 'a table, such as { MALLOC_ARENA_MAX = "2" }')(value, key)
    for name in table:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInputError(f"{key}: {name!r} cannot name a variable. Use letters, digits and underscores.")
    return {name: _word(word, f"{key}.{name}") for name, word in table.items()}


def _texts(value: object, key: str) -> list[str]:
    return [_text(item, key) for item in (value if isinstance(value, list | tuple) else [value])]


def _date(value: object, key: str) -> date:
    try:
        return date.fromisoformat(str(value).strip().replace("/", "-"))
    except ValueError:
        raise BadInputError(f"{key} must be a year, month and day, such as 2019-07-23, not {value!r}.") from None


_switch = _typed(bool, "true or false")

_WORKLOAD_KEYS: dict[str, Reader] = {
    "name": _text,
    "scenario": _text,
    "variant": _text,
    "knobs": _typed(dict[str, Any], "a table, such as { batch = 8 }"),
    "command": _command,
}
# These keys are named after the fields of Check, and those of _OPTION_KEYS after the fields of Options.
_RULE_KEYS: dict[str, Reader] = {
    "expect": _choice(*EXPECTATIONS),
    "max-peak": _size,
    "max-gpu-peak": _size,
    "max-gpu-driver-peak": _size,
    "max-growth": _rate,
    "max-steps": _whole(1, MAX_STEPS),
    "tolerance": _share,
    "rerun": _switch,
}
_OPTION_KEYS: dict[str, Reader] = {
    "steps": _whole(1, MAX_STEPS),
    "device": _choice("cpu", "gpu"),
    "seed": _whole(0, 2**32 - 1),
    "threads": _whole(1, 1024),
    "memory-limit": lambda value, key: parse_memory_limit(str(value), key),
    "timeout": lambda value, key: parse_duration(str(value), key),
    "python": _text,
    "env": _variables,
    "with": _texts,
    "as-of": _date,
    "as-reported": _switch,
    "isolated": _switch,
    "explain": _switch,
    "allow": _texts,
    "mine": _texts,
}
_KEYS = _WORKLOAD_KEYS | _RULE_KEYS | _OPTION_KEYS


def read_keys(table: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """Check the values, and return them by field name. `prefix` is what errors put before a key, such as `--`."""
    values: dict[str, Any] = {}
    for spelling, value in table.items():
        key = flag_name(spelling.removesuffix("_"))  # Python code cannot write with=, so it writes with_=
        if key not in _KEYS:
            raise BadInputError(f"there is no key {spelling!r}. {suggest(key, _KEYS)}")
        if _field(key) in values:
            raise BadInputError(f"{key} is given twice, with hyphens and with underscores. Keep one.")
        values[_field(key)] = _KEYS[key](value, prefix + spelling)
    return values


def _field(key: str) -> str:
    return "requirements" if key == "with" else key.replace("-", "_")


def overridden(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the overrides. Knobs, variables, requirements and `allow` are merged, and the other keys are replaced."""
    merged = {**values, **overrides}
    merged |= {key: values[key] | merged[key] for key in ("knobs", "env") if key in values}
    if "allow" in values and "allow" in overrides:
        merged["allow"] = [*values["allow"], *overrides["allow"]]
    if "requirements" in values and "requirements" in overrides:
        merged["requirements"] = combine(values["requirements"], overrides["requirements"])
    return merged


def define_check(values: Mapping[str, Any], base: Path, defined_at: Place | None = None) -> Check:
    """Make a check from the values that `read_keys` returned. Relative paths start at `base`."""
    # Only snapshots can tell what a command collects from what it leaks, or match a holder's name.
    values = {"explain": "command" in values or bool(values.get("allow")), **values}
    options = Options(**{name: values[name] for name in map(_field, _OPTION_KEYS) if name in values})
    rules = {name: values[name] for name in map(_field, _RULE_KEYS) if name in values}
    if ("scenario" in values) == ("command" in values):
        raise BadInputError('a check needs either scenario = "NAME" or command = ["python", "train.py"].')
    workload: Workload
    if "command" in values:
        if extra := [key for key in ("knobs", "variant", "seed", "threads") if key in values]:
            raise BadInputError(f"a command takes no {extra[0]} from leakrepro. Put its settings in the command.")
        workload = Command(values["command"], base, pin_device="device" in values)
    else:
        scenario = find_scenario(values["scenario"], base)
        workload = ScenarioWorkload(scenario, values.get("variant"), values.get("knobs"), options.memory_limit)
    rules.setdefault("rerun", workload.repeatable)
    rules["command"] = values.get("command", ())
    check = Check(name=name_of(values), workload=workload, options=options, defined_at=defined_at, **rules)
    for key, limit in (("max-gpu-peak", check.max_gpu_peak), ("max-gpu-driver-peak", check.max_gpu_driver_peak)):
        if limit is not None and options.device != "gpu":
            raise BadInputError(f'{key} is only measured on a GPU. Set the device to "gpu", or take it out.')
    if check.max_steps and check.steps and check.max_steps < check.steps:
        raise BadInputError(f"max-steps ({check.max_steps:,}) is below steps ({check.steps:,}). Raise it.")
    return check


def name_of(values: Mapping[str, Any]) -> str:
    if "name" in values or "scenario" not in values:
        return " ".join((values.get("name") or " ".join(values.get("command", []))).split())
    stem = flag_name(Path(values["scenario"]).name.removesuffix(".py"))
    return f"{stem}/{flag_name(values['variant'])}" if "variant" in values else stem


def names_a_scenario(argument: str) -> bool:
    """Return whether the argument names a scenario, and not a configured check, whose name can be anything."""
    return flag_name(argument) in builtin_paths() or names_a_file(argument)


def names_a_file(argument: str) -> bool:
    """Return whether the argument is a file's name, and not a check that is called `python train.py`."""
    return argument.endswith(".py") and (" " not in argument or os.path.isfile(argument))
