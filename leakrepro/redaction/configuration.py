"""Take the secrets out of a configuration file, which is read with its format's own parser.

Patterns see one line at a time, but a secret's name may be a table's heading, an outer key or an anchor far above it.
"""

import configparser
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomli
import yaml

from leakrepro.record import secrets
from leakrepro.redaction.stand_ins import HIDDEN, HOST, NUMBER
from leakrepro.redaction.text import Redactor

OUTER_NAMES = 4  # how many of the keys around a value may name it
_NAME_KEYS, _VALUE_KEY = ("name", "key"), "value"
# A variable with a default, as OmegaConf, a shell and Spring write it.
_WITH_DEFAULT = re.compile(r"\$\{(?:[\w.]+:(?=[\w.]+ *,))?([\w.]+) *(?:,|:[-=]|(?<=[A-Z\d]):)([^${}]+)\}")
_NO_SECRET = re.compile(rf"\$\{{.*\}}|\w+://{HOST}/|{HIDDEN.pattern}")  # It is filled in later, or is a stand-in.


class _Setting(NamedTuple):
    names: list[str]  # its own key, and then that after each outer key: `main`, `secrets.main` and `db.main`
    value: str
    is_number: bool


def without_secrets(text: str, redactor: Redactor) -> str:
    for name, secret in _secrets_in(text, redactor):
        for line in filter(None, map(str.strip, secret.value.splitlines())):
            stand_in = redactor.learn_secret(line, f"given as {name}")
            for spelling in (line, json.dumps(line)[1:-1], json.dumps(line, ensure_ascii=False)[1:-1]):
                as_a_value = rf"(?:(?<=\\n|:-)|(?<![\w.-])){re.escape(spelling)}(?![\w.-]|[\"']?[ \t]*[:=])"
                text = re.sub(as_a_value, NUMBER if secret.is_number else stand_in, text)
    # A secret that is spelled in some other way, as with escapes or across lines, cannot be cut out of its file.
    for name, _ in _secrets_in(text, redactor):
        redactor.review.replace(f"all of {redactor.review.file}", "nothing", f"it has a secret as {name}")
        return ""
    return text


def _secrets_in(text: str, redactor: Redactor) -> Iterator[tuple[str, _Setting]]:
    for setting in _settings_in(text):
        value = setting.value
        if value == NUMBER or redactor.is_kept(value) or not re.search(r"\w", _NO_SECRET.sub("", value)):
            continue
        # A switch or a small number under `credentials` is a setting of those, and not one of them.
        is_small = secrets.is_plain_value(value) and not re.fullmatch(r"\d{5,}", value)
        for name in setting.names[:1] if is_small else setting.names:
            if redactor.is_secret(name, value):
                yield name, setting
                break


def _settings_in(text: str) -> list[_Setting]:
    """A file's suffix does not always tell its format, so the strictest parser that accepts it is used."""
    for parse in (json.loads, tomli.loads, _ini, _yaml):
        with contextlib.suppress(ValueError, yaml.YAMLError, configparser.Error, RecursionError):
            return list(_leaves(parse(text.removeprefix("\ufeff")), (), set()))
    return []


def _yaml(text: str) -> list[Any]:
    """This loader builds only strings, lists and dicts, whatever tags the file has."""
    return list(yaml.load_all(text, yaml.BaseLoader))


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return {name: dict(section) for name, section in parser.items()}


def _leaves(value: Any, keys: tuple[str, ...], seen: set[tuple[int, tuple[str, ...]]]) -> Iterator[_Setting]:
    # YAML's aliases can make a few lines repeat a value without end.
    if (id(value), keys) in seen:
        return
    seen.add((id(value), keys))
    if isinstance(value, dict):
        given_name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), _VALUE_KEY)
        for key, item in value.items():
            yield from _leaves(item, (*keys, given_name if key == _VALUE_KEY else str(key))[-OUTER_NAMES:], seen)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys, seen)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        names = [*keys[-1:], *(f"{outer}.{keys[-1]}" for outer in keys[:-1])]
        yield _Setting(names, str(value), isinstance(value, int))
        for variable, default in _WITH_DEFAULT.findall(str(value)):
            yield _Setting([*names, variable], default.strip(" '\""), is_number=False)
