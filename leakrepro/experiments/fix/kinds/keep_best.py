"""Keep only the best entries of a list, where every read chooses those."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.values import effects_of, is_fixed_at
from leakrepro.source.syntax import called_name

_LIST = "\0"  # where a choice has the list


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    for container in containers_of(case):
        readers = [use for use in container.readers if use.how is not How.TESTS]
        choices = {_choice(container, use) for use in readers if not _is_after_sort(code, use, readers)}
        is_list = all(store.is_append and not effects_of(code, store.target) for store in container.stores)
        modules = {code.module_of(node) for node in (*(use.node for use in readers), container.store.statement)}
        if len(choices) != 1 or not (choice := choices.pop()) or not is_list or len(modules) > 1:
            continue
        rewrite = Rewrite(code)
        for store in container.stores:
            name = rewrite.text(store.target)
            rewrite.insert_after(store.statement, f"{name}[:] = {choice.replace(_LIST, name)}")
        description = f"Keep only the best of {container.label}, as no others are read"
        yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _choice(container: Container, use: Use) -> str | None:
    """An expression for the entries that this use reads. Each of these breaks a tie by the order of the list."""
    code = container.code
    parent = code.parents[use.node]
    is_in_place = isinstance(parent, ast.Attribute) and parent.attr == "sort"
    call = code.parents[parent] if is_in_place else parent
    if not (use.is_direct and isinstance(call, ast.Call)) or not all(
        code.is_constant(word.value) for word in call.keywords
    ):
        return None
    source, called = code.source_of(call), called_name(call)
    texts = [ast.get_source_segment(source.module.code, word) or "" for word in call.keywords if word.arg != "default"]
    arguments = ", ".join([_LIST, *texts])
    if called in ("max", "min") and isinstance(call.func, ast.Name) and len(call.args) == 1:
        return f"[{called}({arguments})]"
    if called in ("nlargest", "nsmallest") and (count := _count(container, call.args[0])):
        return f"{ast.unparse(call.func)}({count}, {arguments})"
    picks = [code.parents[call]] if called == "sorted" else []
    if is_in_place:
        picks = [code.parents[other.node] for other in container.readers if _is_after_sort(code, other, [use])]
    elif picks and isinstance(picks[0], ast.Assign):
        picks = [code.parents[load] for target in picks[0].targets for load in code.readers(target)]
    parts = {_part(container, pick) for pick in picks}
    if len(parts) > 1:
        parts -= {":1"} if any(part and part.startswith(":") for part in parts) else set()
    part = parts.pop() if len(parts) == 1 else None
    return part and f"sorted({arguments})[{part}]"


def _part(container: Container, pick: ast.AST) -> str | None:
    """The slice of a sorted list that has what is picked from it."""
    match pick.slice if isinstance(pick, ast.Subscript) else None:
        case ast.Constant(value=0):
            return ":1"
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=1)):
            return "-1:"
        case ast.Slice(lower=None, upper=ast.expr() as size, step=None) if count := _count(container, size):
            return f":{count}"
        case ast.Slice(lower=ast.UnaryOp(operand=size), upper=None, step=None) if count := _count(container, size):
            return f"-{count}:"
    return None


def _count(container: Container, size: ast.expr) -> str | None:
    code, statement = container.code, container.store.statement
    return ast.unparse(size) if not isinstance(size, ast.UnaryOp) and is_fixed_at(code, size, statement) else None


def _is_after_sort(code: Code, use: Use, readers: list[Use]) -> bool:
    """Whether it picks from the list after `sort()`, in the same block, and before anything is added."""
    for sort in (code.statement_of(one.node) for one in readers if called_name(code.parents[one.node]) == "sort"):
        block = code.block_of(sort)
        for later in block[block.index(sort) + 1 :]:
            if "append" in (called_name(node) for one in code.with_callees(later) for node in ast.walk(one)):
                break
            if code.is_inside(use.node, later):
                return isinstance(code.parents[use.node], ast.Subscript)
    return False
