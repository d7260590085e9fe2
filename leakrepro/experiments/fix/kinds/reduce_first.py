"""Reduce each array before it is stored, where every read reduces it in the same way."""

import ast
import copy
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of, uses_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import Steps, Way
from leakrepro.experiments.fix.flow.values import REDUCTIONS, Sort, fields_of, sort_of
from leakrepro.source.syntax import called_name

_REDUCING = {*REDUCTIONS, "argmax", "argmin", "any", "all", "percentile", "quantile", "count_nonzero"}
_ELEMENTWISE = {"abs", "square", "sqrt", "pow", "float", "astype", "sigmoid", "exp", "log", "detach", "cpu", "numpy"}
_JOINING = {"cat", "concat", "concatenate"}
_VALUE = "__value__"  # where a reduction has the array


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    for container in containers_of(case):
        if not container.starts_empty or any(store.way is Way.EXTENDS for store in container.stores):
            continue
        fields = [dict(fields_of(code, _entry(code, store.value))) for store in container.stores]
        choices: list[tuple[Steps, list[ast.expr]]] = [((), [store.value for store in container.stores])]
        if all(fields):
            choices = [((key,), [one[key] for one in fields]) for key in fields[0] if all(key in one for one in fields)]
        rewrite = Rewrite(code)
        for steps, values in choices:
            if any(sort_of(code, value) is not Sort.PLAIN for value in values):
                _reduce(rewrite, container, steps, values)
        description = f"Reduce what goes into {container.label} as its readers do, before it is stored"
        yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _reduce(rewrite: Rewrite, container: Container, steps: Steps, values: list[ast.expr]) -> None:
    code, depth = container.code, len(container.steps) + 1 + len(steps)
    found: dict[ast.expr, ast.expr] = {}  # each reduction, and the array that it begins with
    for use in container.uses_under(*steps):
        is_each = use.is_direct and len(use.steps) == depth
        is_all = use.is_direct and not steps and len(use.steps) == depth - 1
        arrays = [use.node] if is_each else _joined(code, use) if is_all else []
        if not arrays:
            return
        for array in arrays:
            reduction = _reduction_of(code, array, by_row=not is_each)
            if reduction is None or code.module_of(array) is not code.module_of(values[0]):
                return
            found[reduction] = array
    forms = list(dict.fromkeys(_form(reduction, array) for reduction, array in found.items()))
    # Several reductions are stored as a tuple, which cannot be joined, and which names the value more than once.
    is_each = all(use.is_direct and len(use.steps) == depth for use in container.uses_under(*steps))
    if not forms or (len(forms) > 1 and not (is_each and all(isinstance(value, ast.Name) for value in values))):
        return
    for value in values:
        texts = [form.replace(f"{_VALUE}.", f"{rewrite.operand(value)}.") for form in forms]
        texts = [text.replace(f"({_VALUE})", f"({rewrite.text(value)})") for text in texts]
        text = texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
        rewrite.replace(value, text.replace(_VALUE, rewrite.operand(value)))
    for reduction, array in found.items():
        position = f"[{forms.index(_form(reduction, array))}]" if len(forms) > 1 else ""
        rewrite.replace(reduction, rewrite.text(array) + position)


def _entry(code: Code, value: ast.expr) -> ast.expr:
    """The expression that builds the entry, if a variable only carries it from there to the container."""
    bindings = code.reaching(value) if isinstance(value, ast.Name) else []
    given = code.assigned(bindings[0]) if len(bindings) == 1 and code.readers(bindings[0]) == [value] else None
    return given[0] if given and len(given) == 1 else value


def _joined(code: Code, use: Use) -> list[ast.expr]:
    """Where the rows of all the entries are read as one array. Empty if this use does anything else."""
    call = code.parents[use.node]
    if not (isinstance(call, ast.Call) and code.dotted(call.func) and called_name(call) in _JOINING):
        return []
    if _axis(call, 1) not in (None, 0):
        return []
    uses = uses_of(code, call)
    return [one.node for one in uses if one.how is not How.COUNTS] if all(one.is_direct for one in uses) else []


def _axis(call: ast.Call, position: int) -> object:
    given = [word.value for word in call.keywords if word.arg in ("axis", "dim")] or call.args[position:][:1]
    try:
        return ast.literal_eval(given[0]) if given else None
    except ValueError:
        return "unknown"


def _reduction_of(code: Code, array: ast.expr, by_row: bool) -> ast.expr | None:
    """The call that reduces the array, after any steps that go element by element, if it needs nothing else."""
    node: ast.AST = array
    while True:
        outer = code.parents[node]
        outer = code.parents[outer] if isinstance(outer, ast.Attribute) else outer
        if not isinstance(outer, ast.Call | ast.BinOp | ast.Compare):
            return None
        others = (part for part in ast.iter_child_nodes(outer) if not code.is_inside(array, part))
        if not all(code.is_constant(part) for part in others):
            return None
        if isinstance(outer, ast.Call):
            is_method = code.is_inside(array, outer.func)
            if isinstance(outer.func, ast.Name) and outer.func.id == "len" and not by_row:
                return outer
            if called_name(outer) in _REDUCING and (is_method or code.dotted(outer.func)):
                is_rowwise = _axis(outer, 0 if is_method else 1) in (1, 2, 3, -1)
                # With a dimension, PyTorch's max and min give a pair.
                is_pair = called_name(outer) in ("max", "min", "median") and code.has_package("torch")
                is_plain = called_name(outer) not in ("percentile", "quantile", "norm") and not is_pair
                return outer if not by_row or (is_rowwise and is_plain) else None
            if called_name(outer) not in _ELEMENTWISE:
                return None
        node = outer


def _form(reduction: ast.expr, array: ast.expr) -> str:
    """The reduction's text, with a mark in place of the array."""
    marked = copy.deepcopy(reduction, {id(array): ast.Name(_VALUE)})
    return ast.unparse(marked)
