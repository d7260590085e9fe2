"""Find the options that a program already has: its command line, argparse's defaults, constants and keywords."""

import ast
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.record.secrets import snake_case

Value = bool | int | str


class Origin(IntEnum):
    """Where a value is set. One that is listed earlier usually overrides or feeds those after it."""

    COMMAND = auto()
    FLAG = auto()  # It is declared, but was not given.
    CONSTANT = auto()
    KEYWORD = auto()
    PARAMETER = auto()


class Option(NamedTuple):
    name: str  # as the user wrote it
    value: Value
    origin: Origin
    roles: frozenset[str]  # its names, and those of the keywords and variables that it is given to, in snake case
    source: Source | None = None
    node: cst.BaseExpression | None = None  # its literal
    argument: int | None = None  # the index of its value among the arguments
    choices: Sequence[object] = ()
    context: str = ""  # the statement that has it, if it is a keyword


def options_of(case: Case) -> list[Option]:
    sources = list(case.sources.values())
    flags = [flag for source in sources for flag in _flags(source)]
    given = list(_given(case.arguments, flags))
    declared = [option for spellings, option in flags if not any(map(spellings.__contains__, _keys(case.arguments)))]
    found = [*given, *declared, *(option for source in sources for option in _literals(source))]
    passed = [pair for source in sources for pair in _passed(source)]
    for _ in range(2):  # such as from args.b to size, and from there to batch_size=
        found = [each._replace(roles=each.roles | {to for name, to in passed if name in each.roles}) for each in found]
    return found


def changed(case: Case, values: Sequence[tuple[Option, Value]]) -> tuple[dict[Path, bytes], list[str] | None]:
    """Return the files and the arguments that give the options these values."""
    arguments, switches = list(case.arguments), []
    edits: dict[Source, dict[cst.CSTNode, cst.CSTNode]] = {}
    for option, value in values:
        if option.argument is not None:
            arguments[option.argument] = arguments[option.argument].removesuffix(str(option.value)) + str(value)
        elif option.source and option.node:
            quote = option.node.quote if isinstance(option.node, cst.SimpleString) else ""
            edits.setdefault(option.source, {})[option.node] = cst.parse_expression(f"{quote}{value}{quote}")
        else:
            switches.append(option.name)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    arguments[end:end] = switches
    files = {path: content for source, nodes in edits.items() for path, content in source.edited(nodes).items()}
    return files, None if arguments == list(case.arguments) else arguments


def _role(name: str) -> str:
    return snake_case(name.rpartition(".")[2].lstrip("-+")).replace("-", "_").strip("_")


def _literal(source: Source, node: cst.CSTNode | None) -> object:
    try:
        return ast.literal_eval(source.code(node)) if node else None
    except (SyntaxError, ValueError, TypeError):
        return None


def _keys(arguments: Sequence[str]) -> list[str]:
    return [word.partition("=")[0] for word in arguments]


def _flags(source: Source) -> Iterator[tuple[list[str], Option]]:
    """Yield what argparse or click is told, with each flag's spellings. A default that is no literal has no value."""
    for call in source.find(cst.Call):
        if _name(source, call.func) not in ("add_argument", "option"):
            continue
        words = [str(_literal(source, each.value)) for each in call.args if not each.keyword]
        keywords = {each.keyword.value: each.value for each in call.args if each.keyword}
        said = {name: _literal(source, node) for name, node in keywords.items()}
        if spellings := [word for word in words if word.startswith("-")]:
            roles = frozenset(map(_role, [*words, str(said.get("dest") or words[0])]))
            option = Option(max(spellings, key=len), "", Origin.FLAG, roles)
            choices, default = said.get("choices"), said.get("default")
            option = option._replace(choices=choices if isinstance(choices, list | tuple) else ())
            if said.get("action") == "store_true" or said.get("is_flag"):
                option = option._replace(value=bool(default))
            elif isinstance(default, Value):
                option = option._replace(value=default, source=source, node=keywords["default"])
            yield spellings, option


def _given(arguments: Sequence[str], flags: Sequence[tuple[list[str], Option]]) -> Iterator[Option]:
    """Yield each argument that is a value. One that stands by itself has no name."""
    for index, word in enumerate(arguments):
        name, equals, text = word.partition("=")
        if not equals:
            name, text = arguments[index - 1] if index else "", word
            name = name if name.startswith("-") and "=" not in name else ""
            if word.startswith("-"):
                continue
        value: Value = int(text) if re.fullmatch("[1-9][0-9]*", text) else text
        known = next((option for spellings, option in flags if name in spellings), None)
        roles, choices = (known.roles, known.choices) if known else (frozenset([_role(name)]), ())
        yield Option(name, value, Origin.COMMAND, roles, argument=index, choices=choices)


def _name(source: Source, node: cst.CSTNode) -> str:
    """The last name in `a`, `a.b` or `a["b"]`, or a string's text."""
    if isinstance(node, cst.Attribute):
        return node.attr.value
    if isinstance(node, cst.Subscript) and isinstance(index := node.slice[0].slice, cst.Index):
        node = index.value
    if isinstance(node, cst.SimpleString):
        return node.raw_value
    return node.value if isinstance(node, cst.Name) else ""


def _bindings(source: Source) -> Iterator[tuple[str, cst.BaseExpression, Origin]]:
    nodes: Iterator[cst.CSTNode] = source.find((cst.Assign, cst.AnnAssign, cst.DictElement, cst.Param, cst.Call))
    for node in nodes:
        if isinstance(node, cst.Assign):
            target, value = node.targets[0].target, node.value
            pairs: list[tuple[cst.CSTNode, cst.BaseExpression]] = [(target, value)]
            if isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple):
                pairs = [(one.value, other.value) for one, other in zip(target.elements, value.elements, strict=False)]
            yield from ((_name(source, target), value, Origin.CONSTANT) for target, value in pairs)
        elif isinstance(node, cst.AnnAssign) and node.value:
            yield _name(source, node.target), node.value, Origin.CONSTANT
        elif isinstance(node, cst.DictElement):
            yield _name(source, node.key), node.value, Origin.CONSTANT
        elif isinstance(node, cst.Param) and node.default:
            yield node.name.value, node.default, Origin.PARAMETER
        elif isinstance(node, cst.Call):
            yield from ((each.keyword.value, each.value, Origin.KEYWORD) for each in node.args if each.keyword)
            position = {"batch": 0, "padded_batch": 0, "DataLoader": 1}.get(_name(source, node.func), len(node.args))
            if position < len(node.args) and not node.args[position].keyword:
                yield "batch_size", node.args[position].value, Origin.KEYWORD


def _literals(source: Source) -> Iterator[Option]:
    for name, node, origin in _bindings(source):
        value = _literal(source, node) if isinstance(node, cst.Integer | cst.Name | cst.SimpleString) else None
        if name and isinstance(value, Value):
            statement = next(source.around(node, cst.SimpleStatementLine), None)
            context = source.code(statement.body[0]) if statement and origin is Origin.KEYWORD else ""
            yield Option(name, value, origin, frozenset([_role(name)]), source, node, context=context)


def _passed(source: Source) -> Iterator[tuple[str, str]]:
    """Yield the name of each variable that is given to a keyword or another variable, with the name that it gets."""
    for name, node, _ in _bindings(source):
        if isinstance(node, cst.Name | cst.Attribute | cst.Subscript) and name != "default" and _name(source, node):
            yield _role(_name(source, node)), _role(name)
