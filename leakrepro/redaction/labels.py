"""What a source's syntax says about its strings: the names that each is given, and the keys that the code uses."""

import ast
import bisect
import collections
import itertools
import re
from typing import NamedTuple

from leakrepro.record import secrets
from leakrepro.redaction.literals import Literal
from leakrepro.source.files import try_parse

# Labels for a string whose place tells what it is.
USERNAME, PASSWORD, TOKEN, CHECKSUM = "username", "password", "access_token", "checksum"

_LOOKUPS = {"getenv", "get", "setdefault", "pop", "putenv", "setenv", "set", "env", "config", "add_header", "putheader"}
_OPTION = re.compile(r"add_argument|add_option|[oO]ption|DEFINE_\w+")
_WRAPPER = re.compile(r"str|bytes|Secret\w*|[fF]ield|b64(en|de)code|fromhex")
_LOGIN = re.compile(r"(^|_)(log_?in|sign_?in|auth|authenticate|creds?|credentials?|account)$|(basic|digest)auth$")
_CONNECTION = re.compile(r"(connect|connection|client|ftp|ftp_tls|session|driver)$")
# This finds a string's name where there is no syntax tree: in an assignment, in a dict, or as the value of a variable
# or a flag.
_NAME_BEFORE = re.compile(
    r"(?:([\w-]+)['\"]?\]?\s*(?::\s*str\s*)?[:=]\s*\(?|['\"]([\w-]+)['\"](?:,(?:[^()]*default=)?|\) or))"
    r"\s*[rbf]?['\"]+$"
)
# Each pair is text to put before and after one line of a longer statement, so that the line parses.
_COMPLETIONS = (("", ""), ("", " pass"), ("f(", "\n)"), ("{", "\n}"), ("", "\n)"), ("f(", ""))


class Number(NamedTuple):
    """A password that is written as a number."""

    literal: Literal
    name: str


class Labels:
    def __init__(self, source: str, literals: list[Literal]) -> None:
        self.keys: set[str] = set()  # of dicts, and the choices of options
        self.long_flags: dict[str, str] = {}  # the name that says most about each flag's value
        self.positions: dict[int, str] = {}  # the names of the script's arguments that have no flag
        self.numbers: list[Number] = []
        self._assigned: dict[str, list[ast.expr]] = collections.defaultdict(list)
        self._source, self._literals = source, literals
        self._starts = [literal.start for literal in literals]
        self._labels: dict[Literal, list[str]] = collections.defaultdict(list)
        self._parameters: dict[str, list[str]] = {}
        self.parsed = any(self._read(before, after) for before, after in _COMPLETIONS)

    def of(self, literal: Literal) -> list[str]:
        if self.parsed and not literal.in_field:  # before Python 3.12, the nodes in a field have no true position
            return self._labels[literal]
        named = _NAME_BEFORE.search(self._source[max(0, literal.start - 120) : literal.start])
        return [named[1] or named[2]] if named else []

    def _read(self, before: str, after: str) -> bool:
        text = before + self._source + after
        tree = try_parse(text)
        if tree is None:
            return False
        self._lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
        self._line_starts = list(itertools.accumulate(map(len, self._lines), initial=-len(before)))
        nodes = list(ast.walk(tree))
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._function(node)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._assigned[node.targets[0].id].append(node.value)
        for node in nodes:
            self._visit(node)
        return True

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        positional = [*node.args.posonlyargs, *node.args.args]
        self._parameters[node.name] = [argument.arg for argument in positional if argument.arg not in ("self", "cls")]
        defaults = [
            *zip(reversed(positional), reversed(node.args.defaults), strict=False),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        for parameter, default in defaults:
            self._give(default, parameter.arg)
        for statement in node.body:
            if isinstance(statement, ast.Return):
                self._give(statement.value, node.name)

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                        self._give_all(list(zip(map(name_of, target.elts), value.elts, strict=False)))
                    else:
                        self._give(value, name_of(target))
            case ast.AnnAssign() | ast.NamedExpr() | ast.AugAssign():
                self._give(node.value, name_of(node.target))
            case ast.BoolOp(op=ast.Or(), values=[*tried, fallback]):
                for candidate in tried:
                    self._give(fallback, _looked_up(candidate))
            case ast.IfExp(body=usual, orelse=fallback):
                self._give(fallback, _looked_up(usual))
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], comparators=[right]):
                for one, other in ((left, right), (right, left)):
                    if _is_public_digest(one):
                        self._give(other, CHECKSUM)
                if isinstance(node.ops[0], ast.Eq | ast.NotEq):
                    self._give(left, _looked_up(right))
                self._give(right, _looked_up(left))
            case ast.Dict(keys=keys, values=values):
                self.keys.update(map(_string, keys))
                self._give_all(list(zip(map(_string, keys), values, strict=True)))
            case ast.Subscript(slice=key):
                self.keys.add(_string(key))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                for name, item in zip(map(_string, items), items[1:], strict=False):
                    is_pair = len(items) == 2 and name.isupper() and not _string(item).isupper()
                    if name.startswith("-") or is_pair or secrets.looks_like_password(_string(item)):
                        self._give(item, name)
            case ast.Call():
                self._call(node)

    def _call(self, call: ast.Call) -> None:
        function, strings = name_of(call.func), list(map(_string, call.args))
        keywords = {keyword.arg or "": keyword.value for keyword in call.keywords}
        self._give_all([*keywords.items(), *zip(self._parameters.get(function, []), call.args, strict=False)])
        if _OPTION.fullmatch(function) and strings:
            flags = [string for string in strings if string.startswith("-")]
            name = _string(keywords.get("dest")) or max(flags or strings[:1], key=len)
            for flag in flags:
                if len(flag) == 2 or secrets.clue_in(name) > secrets.clue_in(flag):
                    self.long_flags[flag] = f"--{name.lstrip('-')}"
            if function == "add_argument" and not flags:
                self.positions[len(self.positions)] = name
            self.keys.update(map(_string, getattr(keywords.get("choices"), "elts", [])))
            defaults = call.args[1:2] if function.startswith("DEFINE") else []
            for default in (keywords.get("default"), keywords.get("const"), *defaults):
                self._give(default, name)
        elif function == "setattr" and strings[2:]:
            self._give(call.args[2], strings[1])
        elif function in _LOOKUPS and strings:
            self._give(call.args[1] if strings[1:] else keywords.get("default"), strings[0])
        elif _LOGIN.search(secrets.snake_case(function)):
            self._login(call.args)
        elif _CONNECTION.search(function.lower()):
            # The first is the address. A password follows its user.
            for user, password in itertools.pairwise(call.args):
                if secrets.looks_like_password(_string(password)):
                    self._login([user, password] if user is not call.args[0] else [password])
        elif secrets.names_a_password(function) and function.startswith("set") and call.args:
            self._give(call.args[-1], function)

    def _login(self, parts: list[ast.expr]) -> None:
        if len(parts) == 1:
            self._give(parts[0], TOKEN)
        for label, part in zip((PASSWORD, USERNAME), reversed(parts) if parts[1:] else [], strict=False):
            self._give(part, label)

    def _give_all(self, named: list[tuple[str, ast.expr]]) -> None:
        """Label each value with its name.

        In machine learning a `user` is mostly a column or a role, so it counts as a user's name only beside a password.
        """
        is_login = any(secrets.names_a_password(name) and _string(value) != name for name, value in named)
        for name, value in named:
            self._give(value, USERNAME if is_login and name.lower() == "user" else name)

    def _give(self, value: ast.expr | None, name: str) -> None:
        """Label the strings that can become `value`."""
        pending = [value] if name else []
        is_sure = name == CHECKSUM or secrets.clue_in(name) >= secrets.Clue.SERVICE_KEY
        followed: set[str] = set()
        while pending:
            match node := pending.pop():
                case ast.Constant(value=str() | bytes()) | ast.JoinedStr():
                    for literal in self._within(node):
                        self._labels[literal].append(name)
                case ast.Constant(value=int(number)) if number > 999 and secrets.is_secret(name, str(number)):
                    start, end = self._span(node)
                    self.numbers.append(Number(Literal(start, end, self._source[start:end]), name))
                case ast.Name(id=variable) if is_sure and variable not in followed:
                    followed.add(variable)
                    if len(self._assigned[variable]) == 1:
                        pending += self._assigned[variable]
                case ast.Attribute(value=ast.Name(id="args" | "opts" | "options" | "FLAGS"), attr=option) if is_sure:
                    for flag in (f"--{option}", f"--{option.replace('_', '-')}"):
                        self.long_flags[flag] = f"--{name}"
                case ast.Subscript(value=sequence, slice=ast.Constant(value=int(index))) if name_of(sequence) == "argv":
                    self.positions[index - 1] = name
                case ast.Tuple(elts=[_, _] as pair) | ast.List(elts=[_, _] as pair) if _LOGIN.search(name.lower()):
                    self._login(pair)
                case ast.BoolOp(values=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
                    pending += parts
                case ast.IfExp(body=first, orelse=second) | ast.BinOp(left=first, op=ast.Add(), right=second):
                    pending += [first, second]
                case ast.Dict(values=parts):
                    is_table = secrets.names_a_password(name) and re.search(r"(words|keys|secrets)$", name.lower())
                    pending += [part for part in parts if is_table or secrets.looks_like_password(_string(part))]
                case ast.Call(func=ast.Attribute(value=text, attr="encode" | "decode" | "strip")):
                    pending.append(text)
                case ast.Call(func=function, args=arguments, keywords=keywords):
                    pending += [keyword.value for keyword in keywords if keyword.arg == "default"]
                    if name_of(function) in _LOOKUPS:
                        pending += arguments[1:2]
                    elif _WRAPPER.fullmatch(name_of(function)):
                        pending += arguments[:1]

    def _within(self, node: ast.expr) -> list[Literal]:
        first, last = (bisect.bisect(self._starts, offset) for offset in self._span(node))
        return [literal for literal in self._literals[first:last] if not literal.is_comment]

    def _span(self, node: ast.expr) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 1, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        """Return the offset in the source of a node's line and column. The column counts bytes, not characters."""
        line = min(line, len(self._lines))
        return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode(errors="ignore"))


def _string(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_public_digest(node: ast.expr) -> bool:
    """Return whether the node computes the digest of a file, or of a text that stands in the source.

    The digest of anything else may be a password's.
    """
    match node:
        case ast.Call(func=ast.Attribute(attr="hexdigest", value=ast.Call(args=[*_, hashed]))):
            if isinstance(hashed, ast.Call) and isinstance(hashed.func, ast.Attribute):
                is_text = hashed.func.attr == "encode" and isinstance(hashed.func.value, ast.Constant)
                return is_text or hashed.func.attr in ("read", "read_bytes", "tobytes")
            return isinstance(hashed, ast.Constant)
    return False


def _looked_up(node: ast.expr) -> str:
    """Return the name in `os.getenv("NAME")`, `settings["NAME"]` or `args.NAME`."""
    if isinstance(node, ast.Call) and name_of(node.func) in _LOOKUPS and node.args:
        return _string(node.args[0])
    return name_of(node)


def name_of(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=key):
            return _string(key)
    return ""
