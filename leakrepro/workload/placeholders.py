"""Knobs for a command: `batch=8,16` gives the values of `{batch}` in its words."""

import logging
import os
import re
from collections.abc import Mapping, Sequence

from leakrepro.catalog.knobs import Knob, Value, flag_name
from leakrepro.errors import BadInputError

log = logging.getLogger(__name__)

_NAME = r"[A-Za-z_][\w.-]*"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME})\}}")  # ${HOME} is the shell's
_WHOLE_ARGUMENT = re.compile(rf"(?:[\w.+-]+=)?\{{({_NAME})\}}")
_FILE_NAME = re.compile(r"[\w./=+{}-]+")
_AWK_STATEMENTS = ("print", "next", "exit", "getline")
_SHELLS = ("sh", "bash", "dash", "zsh")


def read_values(words: Sequence[str]) -> dict[str, list[str]]:
    """Read each knob's values from words such as `batch=8,16`. The values stay as they were typed."""
    lists: dict[str, list[str]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not re.fullmatch(_NAME, name):
            raise BadInputError(
                f"{word!r} is not KNOB=VALUES. Write one like batch=8,16,32, with no spaces. "
                "Give either a scenario or a command, not both."
            )
        if flag_name(name) in map(flag_name, lists):
            raise BadInputError(f"{name} is given twice. Put all its values in one list.")
        lists[name] = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
        if not lists[name]:
            raise BadInputError(f"{name} has no values. Write them like {name}=8,16,32.")
    return lists


def infer_knob(name: str, values: Sequence[str]) -> Knob:
    """Make a knob, which is numeric if every value is a number.

    A command has no default, so the largest value stands in for one.
    """
    for kind in (int, float):
        knob = Knob(name, name, kind, 0)
        try:
            return knob._replace(default=max(map(knob.check, values)))
        except BadInputError:
            continue
    return Knob(name, name, str, values[0])


def fill(argv: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Fill the placeholders with the knobs' values. Braces around any other name stay as they are."""
    texts = {flag_name(name): as_text(value) for name, value in values.items()}
    return [_PLACEHOLDER.sub(lambda match: texts.get(flag_name(match[1]), match[0]), word) for word in argv]


def as_text(value: Value | object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def require_match(commands: Sequence[Sequence[str]], names: Sequence[str]) -> None:
    """Every knob must have a placeholder in one of the commands, and every placeholder a knob."""
    used = {flag_name(name): name for argv in commands for word in argv for name in _PLACEHOLDER.findall(word)}
    known = set(map(flag_name, names))
    for name in names:
        if flag_name(name) in used:
            continue
        if others := ", ".join(f"{{{used[other]}}}" for other in used if other not in known):
            advice = f"It has {others}: use the same name in both places."
        else:
            advice = f"Put {{{name}}} where its value goes."
        raise BadInputError(f"The knob {name} is not used, because the command has no {{{name}}}. {advice}")
    for argument in (argument for argv in commands for argument in _arguments(argv)):
        for name in _PLACEHOLDER.findall(argument):
            if flag_name(name) in known or name in _AWK_STATEMENTS:
                continue
            if _WHOLE_ARGUMENT.fullmatch(argument):
                raise BadInputError(
                    f"No knob fills {{{name}}} in the command. Add {name}=VALUE before the `--`. "
                    f"If the command should get the braces as they are, add '{name}={{{name}}}'."
                )
            if _FILE_NAME.fullmatch(argument):  # may be the program's own pattern, as in model-{epoch}.pt
                log.info("No knob is called %s, so {%s} in %s stays as it is.", name, name, argument)


def _arguments(argv: Sequence[str]) -> list[str]:
    """Return a command's arguments, including those inside a shell's script.

    Quoted text in the script is left out, since it belongs to another language, such as awk.
    """
    if os.path.basename(argv[0]) not in _SHELLS:
        return list(argv)
    return [argument for word in argv for argument in re.sub(r"'[^']*'|\"[^\"]*\"", "''", word).split()]
