"""Tell which parts of an entry are large, which are one number, and whether a Python number would do for those."""

import ast
import re
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.flow.code import Code
from leakrepro.experiments.fix.flow.reads import Container, How, Use, uses_of
from leakrepro.experiments.fix.flow.stores import ANY, Store, Way, is_empty, name_of, root_of
from leakrepro.experiments.fix.flow.values import REDUCTIONS, Part, Sort, fields_of, measured_shape, sort_of
from leakrepro.source.syntax import called_name, last_name

_LEAST_SHARE = 0.05  # of the entries' bytes; a smaller field is not worth a reader's doubt
_ARITHMETIC = ("sum", "min", "max", "abs", "sorted")  # Given tensors, these return tensors.


def is_scalar(case: Case, code: Code, part: Part) -> bool:
    if shape := measured_shape(case, part):
        return shape.endswith("[]")
    return _is_scalar(code, part.node, set())


def _is_scalar(code: Code, node: ast.expr, seen: set[ast.expr]) -> bool:
    if node in seen:
        return True
    seen.add(node)
    if isinstance(node, ast.Name):
        readers = (code.parents[load] for binding in code.reaching(node) for load in code.readers(binding))
        if any(last_name(reader) in ("backward", "item") for reader in readers):
            return True
    for origin in code.origins(node):
        parts = list(_scalar_if(code, origin))
        if not all(part and _is_scalar(code, part, seen) for part in parts):
            return False
    return True


def _scalar_if(code: Code, node: ast.expr) -> Iterator[ast.expr | None]:
    """Yield the expressions that must be scalars for this to be one, or None if it is not known to be."""
    match node:
        case _ if sort_of(code, node) is Sort.PLAIN:
            return
        case ast.BinOp(left=left, right=right):
            yield from (left, right)
        case ast.UnaryOp(operand=inner):
            yield inner
        case ast.Call(func=ast.Attribute(value=inner, attr="detach" | "cpu" | "float" | "sqrt" | "exp"), args=[]):
            yield inner
        case ast.Call(func=func, args=args, keywords=keywords):
            called = last_name(func).removeprefix("reduce_")
            is_reduced = called in REDUCTIONS and len(args) == bool(code.dotted(func)) and not keywords
            is_loss = re.search(r"loss|criterion|entropy", called) and "reduction" not in ast.unparse(node)
            if not (is_reduced or is_loss):
                yield None
        case _ if not (isinstance(node, ast.Attribute) and node.attr == "loss"):
            yield None


def large_fields(case: Case, code: Code, store: Store) -> list[str]:
    if case.holder and case.holder.fields:
        least = _LEAST_SHARE * sum(field.bytes for field in case.holder.fields)
        return [field.name for field in case.holder.fields if field.bytes >= least]
    fields = (field for origin in code.origins(store.value) for field in fields_of(code, origin))
    large = (
        key
        for key, value in fields
        if key != ANY and sort_of(code, value) is not Sort.PLAIN and not is_scalar(case, code, Part(value, (key,)))
    )
    return list(dict.fromkeys(large))


def is_used_as_tensor(code: Code, part: Part, store: Store) -> bool:
    """Whether some line calls a tensor's method on what is stored, or on arithmetic with it, or gives it to torch."""
    if store.adds:
        steps = part.steps[1:] if store.way is Way.EXTENDS else part.steps
        container = Container(code, store)
        uses, depth = container.uses_under(*steps), len(container.steps) + 1 + len(steps)
        if not all(map(is_empty, container.starts)):
            return True
    elif isinstance(store.statement, ast.Expr):
        return True
    else:
        steps = root_of(store.target)[1]
        loads = code.loads[name_of(code, store)]
        uses, depth = [use for load in loads for use in uses_of(code, load)], len(steps)
    if not code.is_inside(part.node, store.statement) and _needs_tensor(code, uses_of(code, part.node), 0, set()):
        return True
    return _needs_tensor(code, uses, depth, set())


def _needs_tensor(code: Code, uses: list[Use], depth: int, seen: set[ast.AST]) -> bool:
    """`depth` is the length of the path to the scalar."""
    for use in uses:
        parent = code.parents[use.node]
        if len(use.steps) > depth or (isinstance(parent, ast.Attribute) and len(use.steps) == depth and use.is_direct):
            return True
        if use.how is not How.WHOLE or parent in seen:
            continue
        seen.add(parent)
        if isinstance(parent, ast.Call) and code.dotted(parent.func).startswith("torch"):
            if called_name(parent) not in ("tensor", "save"):
                return True
        elif isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Call):
            is_arithmetic = not isinstance(parent, ast.Call) or called_name(parent) in _ARITHMETIC
            is_arithmetic &= not code.dotted(getattr(parent, "func", parent))
            if is_arithmetic and _needs_tensor(code, uses_of(code, parent), 0, seen):
                return True
    return False
