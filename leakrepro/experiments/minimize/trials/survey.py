"""Run an instrumented copy of a script, to learn what runs, how often, and what each expression gives."""

import ast
from collections.abc import Iterator
from typing import Any

import msgspec

from leakrepro.experiments.minimize.trees.editing import (
    FUNCTIONS,
    IMPORTS,
    LOOPS,
    Change,
    ancestors,
    changed,
    edited,
    expression,
    id_of,
    imported_names,
    last_name,
    mark_of,
    source_of,
    statement,
    statements,
    statements_by_line,
)
from leakrepro.experiments.minimize.trials.runner import Trials

_WATCHED = (
    ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Compare, ast.BoolOp, ast.UnaryOp, ast.IfExp,
    ast.ListComp, ast.DictComp, ast.JoinedStr,
)  # fmt: skip
_UNWATCHED_FIELDS = ("decorator_list", "bases", "annotation", "pattern", "format_spec", "type", "type_params")


class Sample(msgspec.Struct, frozen=True):
    """One value, as guests/recorder.py describes it."""

    kind: str
    value: Any = None
    name: str = ""  # of an array's library, or of another object's type
    length: int | None = None
    keys: tuple[str, ...] = ()
    items: "tuple[Sample, ...]" = ()
    shape: tuple[int, ...] = ()
    dtype: str = ""
    highest: int = 1
    has_gradient: bool = False
    is_model: bool = False  # an object of a framework, such as a layer


class Survey(msgspec.Struct):
    """By the id of each node. A loop's target stands for the items that it was given."""

    is_whole: bool = False  # the script ran to its end
    counts: dict[int, int] = {}
    constants: set[int] = set()
    samples: dict[int, list[Sample]] = {}
    stacks: list[list[int]] = []  # the statements that led to the leaking one, outermost first; the usual way is first
    modules: list[str] = []
    variables: dict[str, str] = {}  # that the script set

    @property
    def stack(self) -> list[int]:
        return self.stacks[0] if self.stacks else []

    @property
    def callers(self) -> frozenset[int]:
        """From every way in, since only a trial can tell which one brings the memory."""
        return frozenset(node for stack in self.stacks for node in stack)

    def is_only_way_in(self, node: int) -> bool:
        return bool(self.stacks) and all(node in stack for stack in self.stacks)

    def runs(self, node: ast.AST) -> int:
        return self.counts.get(id_of(node), 0)

    def passes(self, loop: ast.stmt) -> int:
        """Over all the times that the loop ran."""
        return self.counts.get(-id_of(loop), 0)

    def loops(self, tree: ast.Module) -> list[ast.For | ast.AsyncFor | ast.While]:
        """Those that were running at the leak, outermost first."""
        found = []
        for node in self.stack:
            around = ancestors(tree, node)
            start = max((index for index, each in enumerate(around) if isinstance(each, FUNCTIONS)), default=0)
            found += [each for each in around[start:] if isinstance(each, LOOPS) and each not in found]
        return found


def survey(tree: ast.Module, trials: Trials, seconds: float, is_first: bool = False) -> Survey | None:
    """None if the script fails with the instruments in it."""
    leak = next((id_of(each) for each in statements(tree) if mark_of(each) == "leak"), None)
    for is_careful in (False, True):
        instrumented = _instrumented(tree, is_careful)
        source = source_of(instrumented)
        if saved := trials.survey(source, seconds, leak, is_first):
            found = msgspec.json.decode(saved, type=Survey)
            at = statements_by_line(instrumented, source)
            known = set(map(id_of, statements(tree)))
            nodes = {line: id_of(each) for line, each in at.items() if id_of(each) in known}
            found.stacks = [[nodes[line] for line in stack if line in nodes] for stack in found.stacks]
            return found
    return None


def _instrumented(tree: ast.Module, is_careful: bool) -> ast.Module:
    """`is_careful` leaves out the functions that a compiler such as Numba or TorchScript may read."""
    edit: dict[int, Change] = {}
    for node in _watched(tree, imported_names(tree), is_careful):
        edit[id_of(node)] = _counted if isinstance(node, ast.stmt) else _wrapped
    return edited(tree, edit)


def _watched(node: ast.AST, imports: set[str], is_careful: bool) -> Iterator[ast.AST]:
    if is_careful and isinstance(node, FUNCTIONS) and (node.decorator_list or node.name == "forward"):
        return
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if not isinstance(child, ast.AST) or field in _UNWATCHED_FIELDS or _is_library_name(child, imports):
                continue
            is_value = isinstance(child, _WATCHED) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
            is_statement = isinstance(child, ast.stmt) and not isinstance(child, IMPORTS)
            if is_statement or (is_value and field != "func" and last_name(child) != "super"):
                yield child
            yield from _watched(child, imports, is_careful)


def _is_library_name(node: ast.AST, imports: set[str]) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id in imports


def _wrapped(node: ast.expr, under: ast.AST | None = None) -> ast.expr:
    return ast.Call(ast.Name("_survey_gave", ast.Load()), [ast.Constant(id_of(under or node)), node], [])


def _counted(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, LOOPS):
        first = [statement(f"_survey_ran({-id_of(node)})")]
        if not isinstance(node, ast.While):
            first.append(ast.Expr(_wrapped(expression(f"({ast.unparse(node.target)})"), node.target)))
        node = changed(node, body=[*first, *node.body])
    # The same id, so that the line of this call stands for the statement.
    return [changed(statement(f"_survey_ran({id_of(node)})"), node_id=id_of(node)), node]
