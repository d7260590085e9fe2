"""Knobs: the parameters of a scenario's `run`, read from its source."""

import ast
import io
import math
import re
import tokenize
from typing import NamedTuple

from leakrepro.errors import BadInputError, suggest

Value = bool | int | float | str

# A knob cannot have one of these names, since the commands that take knobs use them as options.
RESERVED = frozenset(
    {"steps", "device", "seed", "threads", "memory-limit", "timeout", "python", "env", "out", "json", "variant"}
    | {"plot", "explain", "repeat", "predict", "budget", "verify", "config", "force", "help"}
    | {"with", "as-of", "as-reported", "isolated", "host-memory", "rerun", "no-rerun"}
    | {"expect", "max-peak", "max-gpu-peak", "max-growth", "max-steps", "tolerance", "catalog", "shard", "junit"}
    | {"max-gpu-driver-peak"}
    | {"baseline", "no-baseline", "update-baseline", "package", "from", "to", "all", "pre"}
)
_KINDS: dict[str, type[Value]] = {"bool": bool, "int": int, "float": float, "str": str}
_KIND_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_RANGE = re.compile(r"\s*\[(-?\d+(?:\.\d+)?)?\.\.(-?\d+(?:\.\d+)?)?\]$")


def flag_name(name: str) -> str:
    return name.replace("_", "-")


class Knob(NamedTuple):
    name: str  # with hyphens, as on the command line
    parameter: str
    kind: type[Value]
    default: Value
    help: str = ""
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None

    @property
    def allowed(self) -> str:
        """Describe the choices or the range in words. The text is empty if any value is allowed."""
        if self.choices:
            return " or ".join(self.choices)
        bounds = (("at least", self.low), ("at most", self.high))
        return " and ".join(f"{words} {bound:.15g}" for words, bound in bounds if bound is not None)

    def check(self, given: object) -> Value:
        """Convert a command line's text or a TOML value to this knob's type, or raise if it is not allowed."""
        value = self._convert(given)
        if value is None:
            raise BadInputError(f"{self.name} must be {_KIND_WORDS[self.kind]}, not {given!r}.")
        if self.choices and value not in self.choices:
            raise BadInputError(f"{self.name} cannot be {value!r}. {suggest(str(value), self.choices)}")
        if not isinstance(value, str) and (
            (self.low is not None and value < self.low) or (self.high is not None and value > self.high)
        ):
            raise BadInputError(f"{self.name} must be {self.allowed}, not {value}.")
        return value

    def _convert(self, given: object) -> Value | None:
        if self.kind is str:
            return given if isinstance(given, str) else None
        if self.kind is bool:
            return _SWITCH_WORDS.get(str(given).lower())
        try:
            number = int(str(given)) if self.kind is int else float(str(given))
        except ValueError:
            return None
        return number if abs(number) < 2**63 and math.isfinite(number) else None


def read_knobs(function: ast.FunctionDef, source: str) -> dict[str, Knob]:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    if not positional:
        raise BadInputError("`run` must take the probe first: def run(probe, *, knob: int = 1).")
    missing: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*missing, *arguments.defaults, *arguments.kw_defaults]
    parameters = list(zip(positional + arguments.kwonlyargs, defaults, strict=True))[1:]
    comments = _comments_by_line(source, function.lineno, function.body[0].lineno)
    knobs = [_read_knob(argument, default, comments) for argument, default in parameters]
    return {knob.name: knob for knob in knobs}


def _comments_by_line(source: str, first: int, last: int) -> dict[int, str]:
    signature = "\n".join(source.split("\n")[first - 1 : last])
    comments = {}
    try:
        for token in tokenize.generate_tokens(io.StringIO(signature).readline):
            if token.type == tokenize.COMMENT:
                comments[first + token.start[0] - 1] = token.string.lstrip("#").strip()
    except tokenize.TokenError:
        pass  # The text was cut inside the body's first statement, so every knob has been read.
    return comments


def _read_knob(argument: ast.arg, default_node: ast.expr | None, comments: dict[int, str]) -> Knob:
    name = flag_name(argument.arg)
    if name in RESERVED:
        raise BadInputError(f"the knob `{argument.arg}` clashes with leakrepro's own --{name}. Rename it.")
    try:
        default = ast.literal_eval(default_node) if default_node else None
    except (ValueError, TypeError):
        default = None
    if default_node is None or not isinstance(default, Value):
        raise BadInputError(f"the knob `{argument.arg}` needs a plain bool, int, float or str as its default.")
    kind, choices = _read_type(argument, default)
    comment = comments.get(default_node.end_lineno or argument.lineno, "")
    bounds = _RANGE.search(comment)
    low, high = (float(bound) if bound else None for bound in (bounds.groups() if bounds else ("", "")))
    knob = Knob(name, argument.arg, kind, default, _RANGE.sub("", comment), choices, low, high)
    return knob._replace(default=knob.check(default))


def _read_type(argument: ast.arg, default: Value) -> tuple[type[Value], tuple[str, ...]]:
    node = argument.annotation
    if node is None:
        return type(default), ()
    if isinstance(node, ast.Name) and node.id in _KINDS:
        return _KINDS[node.id], ()
    if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("Literal"):
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        choices = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
        if len(choices) == len(items):
            return str, tuple(choices)
    raise BadInputError(
        f"the knob `{argument.arg}` is typed {ast.unparse(node)}. Use bool, int, float, str or a Literal of strings."
    )
