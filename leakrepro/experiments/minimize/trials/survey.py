"""Run an instrumented copy of a script, to learn what runs, how often, and what each expression gives."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from leakrepro.experiments.minimize.trees.editing import (
    Change,
    changed,
    edited,
    find_statement,
    id_of,
    mark_of,
    parse_expression,
    parse_statement,
    source_of,
    statements_by_line,
)
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.source.index import FileIndex
from leakrepro.source.scopes import imported_names
from leakrepro.source.syntax import FUNCTIONS, IMPORTS, LOOPS, Loop, all_statements, called_name, dotted_root

_WATCHED = (
    ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Compare, ast.BoolOp, ast.UnaryOp, ast.IfExp,
    ast.ListComp, ast.DictComp, ast.JoinedStr,
)  # fmt: skip
_UNWATCHED_FIELDS = ("decorator_list", "bases", "annotation", "pattern", "format_spec", "type", "type_params")


class Sample(msgspec.Struct, frozen=True):
    """One value, as guests/recorder.py describes it."""

    kind: str
    value: Any = None
    name: str = ""  # an array's library, or another object's type
    length: int | None = None
    keys: tuple[str, ...] = ()
    items: "tuple[Sample, ...]" = ()
    shape: tuple[int, ...] = ()
    dtype: str = ""
    highest: int = 1  # the largest value in an array of integers
    has_gradient: bool = False
    is_model: bool = False  # an object of a framework, such as a layer
    never_repeats: bool = False  # The recorder leaves this to `Survey.samples_of`.


class Survey(msgspec.Struct):
    """What one run saw, by the id of each node. A loop's target stands for the items that it was given."""

    is_whole: bool = False  # The script ran to its end.
    counts: dict[int, int] = {}  # A loop's passes are under the negative of its id.
    constants: set[int] = set()  # the expressions that always gave the same plain value
    samples: dict[int, list[Sample]] = {}
    # The expressions that never went back to an earlier value, with the item's position, or None for the whole.
    never_repeating: set[tuple[int, int | None]] = set()
    stacks: list[list[int]] = []  # the statements that led to the leaking one, outermost first; the usual way is first
    modules: list[str] = []  # the installed modules that the script imported
    variables: dict[str, str] = {}  # the environment variables that the script set

    @property
    def stack(self) -> list[int]:
        return self.stacks[0] if self.stacks else []

    @property
    def callers(self) -> frozenset[int]:
        """The statements of every stack, since only a trial can tell which stack brings the memory."""
        return frozenset(node for stack in self.stacks for node in stack)

    def samples_of(self, node: ast.AST) -> list[Sample]:
        """The samples, with each number marked that has to be new every time."""
        return [self._with_novelty(id_of(node), sample) for sample in self.samples.get(id_of(node), [])]

    def _with_novelty(self, node: int, sample: Sample) -> Sample:
        is_new = (node, None) in self.never_repeating
        numbers = [index for index, item in enumerate(sample.items) if type(item.value) is int]
        # In a key such as (epoch, batch), each part may repeat although the whole does not.
        new = [index for index in numbers if (node, index) in self.never_repeating] or (numbers[-1:] if is_new else [])
        items = tuple(replace(item, never_repeats=index in new) for index, item in enumerate(sample.items))
        return replace(sample, never_repeats=is_new, items=items)

    def is_only_way_in(self, node: int) -> bool:
        return bool(self.stacks) and all(node in stack for stack in self.stacks)

    def runs(self, node: ast.AST) -> int:
        return self.counts.get(id_of(node), 0)

    def passes(self, loop: ast.stmt) -> int:
        """The loop's passes, summed over all the times that it ran."""
        return self.counts.get(-id_of(loop), 0)

    def loops(self, tree: ast.Module) -> list[Loop]:
        """The loops that were running at the leak, outermost first."""
        index = FileIndex(tree)
        found: list[Loop] = []
        for node in self.stack:
            if statement := find_statement(index.statements, node):
                found += [loop for loop in index.loops_around(statement) if loop not in found]
        return found


def survey(tree: ast.Module, trials: Trials, seconds: float, is_first: bool = False) -> Survey | None:
    """None if the script fails with the instruments in it."""
    leak = next((id_of(statement) for statement in all_statements(tree) if mark_of(statement) == "leak"), None)
    for is_careful in (False, True):
        instrumented = _instrumented(tree, [tree], is_careful)
        source = source_of(instrumented)
        if saved := trials.survey(source, seconds, leak, is_first, {}):
            found = msgspec.json.decode(saved, type=Survey)
            # The recorder's stacks are of line numbers in the instrumented script.
            known = set(map(id_of, all_statements(tree)))
            ids = {line: id_of(statement) for line, statement in statements_by_line(instrumented, source).items()}
            found.stacks = [[ids[line] for line in stack if ids.get(line) in known] for stack in found.stacks]
            return found
    return None


def survey_in_place(
    script: str,
    path: Path,
    tree: ast.Module,
    functions: Sequence[ast.AST],
    leak: ast.stmt,
    trials: Trials,
    seconds: float,
) -> Survey | None:
    """Run the whole program, with instruments in some functions of the module at `path`, until `leak` has been seen."""
    saved = trials.survey(script, seconds, id_of(leak), True, {path: source_of(_instrumented(tree, functions, False))})
    return msgspec.json.decode(saved, type=Survey) if saved else None


def _instrumented(tree: ast.Module, parts: Sequence[ast.AST], is_careful: bool) -> ast.Module:
    """`is_careful` leaves out the functions that a compiler such as Numba or TorchScript may read."""
    edit: dict[int, Change] = {}
    for part in parts:
        for node in _watched(part, imported_names(tree), is_careful):
            edit[id_of(node)] = _counted if isinstance(node, ast.stmt) else _wrapped
    return edited(tree, edit)


def _watched(node: ast.AST, imports: set[str], is_careful: bool) -> Iterator[ast.AST]:
    """The statements to count, and the expressions to sample."""
    if is_careful and isinstance(node, FUNCTIONS) and (node.decorator_list or node.name == "forward"):
        return
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if not isinstance(child, ast.AST) or field in _UNWATCHED_FIELDS or _is_library_name(child, imports):
                continue
            is_value = isinstance(child, _WATCHED) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
            is_statement = isinstance(child, ast.stmt) and not isinstance(child, IMPORTS)
            if is_statement or (is_value and field != "func" and called_name(child) != "super"):
                yield child
            yield from _watched(child, imports, is_careful)


def _is_library_name(node: ast.AST, imports: set[str]) -> bool:
    root = dotted_root(node)
    return root is not None and root.id in imports


def _wrapped(node: ast.expr, under: ast.AST | None = None) -> ast.expr:
    """The expression inside a call that samples its value, under its own id or that of `under`."""
    return ast.Call(ast.Name("_survey_gave", ast.Load()), [ast.Constant(id_of(under or node)), node], [])


def _counted(node: ast.stmt) -> list[ast.stmt]:
    """The statement after a call that counts it. A loop also counts its passes, and samples its items."""
    if isinstance(node, LOOPS):
        first = [parse_statement(f"_survey_ran({-id_of(node)})")]
        if not isinstance(node, ast.While):
            first.append(ast.Expr(_wrapped(parse_expression(f"({ast.unparse(node.target)})"), node.target)))
        node = changed(node, body=[*first, *node.body])
    # The call has the statement's id, so that its line stands for the statement.
    return [changed(parse_statement(f"_survey_ran({id_of(node)})"), node_id=id_of(node)), node]
