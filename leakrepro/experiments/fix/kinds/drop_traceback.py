"""Let go of a kept exception's traceback, whose frames keep all their variables."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import Container, How
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import Store, holder_stores
from leakrepro.experiments.fix.flow.values import Part, parts_of
from leakrepro.source.syntax import called_name, last_name

_SHOWING = {"__traceback__", "exception", "exc_info", "format_exc", "print_exc"}


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    yield from _raised_again(case, code)
    found = {part: store for store in holder_stores(case) for part in parts_of(code, store) if _is_caught(code, part)}
    nodes = [part.node for part in found]
    if not nodes:
        return
    if all(store.adds and _is_only_shown(code, part, store) for part, store in found.items()):
        shown = (use.node for part, store in found.items() for use in Container(code, store).uses_under(*part.steps))
        rewrite = Rewrite(code)
        for node in nodes:
            rewrite.apply(node, "str({})" if any(shown) else "repr({})")
        yield from rewrite.changes(f"Keep only the text of {listed(code, nodes)}", Likelihood.LIKELY, True)
    rewrite = Rewrite(code)
    if _shows_tracebacks(code):
        for part, store in found.items():
            clear = rewrite.imported("traceback.clear_frames", part.node)
            if code.is_inside(part.node, store.statement):
                rewrite.insert_before(store.statement, f"{clear}({rewrite.text(part.node)}.__traceback__)")
        description = f"Clear the variables of the frames that {listed(code, nodes)} keeps"
    else:
        for node in nodes:
            rewrite.apply(node, "{}.with_traceback(None)")
        description = f"Keep {listed(code, nodes)} without its traceback"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _is_caught(code: Code, part: Part) -> bool:
    bindings = [binding for origin in code.origins(part.node) for binding in code.reaching(origin)]
    return bool(bindings) and all(isinstance(binding, ast.ExceptHandler) for binding in bindings)


def _is_only_shown(code: Code, part: Part, store: Store) -> bool:
    """Whether every read of the exception turns it into its text. That frees the exceptions chained to it too."""
    container = Container(code, store)
    depth = len(container.steps) + 1 + len(part.steps)
    for use in container.uses_under(*part.steps):
        parent = code.parents[use.node]
        is_text = called_name(parent) in ("str", "print") and isinstance(parent, ast.Call)
        is_text |= isinstance(parent, ast.FormattedValue) and parent.conversion == -1
        if not (is_text and use.is_direct and use.how is How.WHOLE and len(use.steps) == depth):
            return False
    return container.is_private


def _shows_tracebacks(code: Code) -> bool:
    names = {node.arg if isinstance(node, ast.keyword) else last_name(node) for node in code.nodes}
    return code.has_package("traceback") or not _SHOWING.isdisjoint(names)


def _raised_again(case: Case, code: Code) -> Iterator[Change]:
    """Each `raise` of one exception adds to its traceback."""
    holder, rewrite = case.holder, Rewrite(code)
    words = {*holder.names, *holder.path.replace("[", ".").split(".")} if holder else set()
    raises = (node.exc for node in code.nodes if isinstance(node, ast.Raise) and node.exc)
    again = [
        error
        for error in raises
        if not isinstance(error, ast.Call)
        and any(last_name(node) in words - {"self", ""} for node in (error, getattr(error, "value", error)))
        and not any(isinstance(binding, ast.ExceptHandler) for binding in code.reaching(error))
    ]
    for error in again:
        rewrite.apply(error, "{}.with_traceback(None)")
    description = f"Start a new traceback for each raise of {listed(code, again)}"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=not _shows_tracebacks(code))
