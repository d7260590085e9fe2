"""Detach a state that each step hands to the next, such as a recurrent network's, so that their graphs do not join."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, position_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import (
    Store,
    Way,
    blamed_statements,
    holder_stores,
    keeps_graph,
    reads_itself,
    stores_in,
    stores_to,
)
from leakrepro.experiments.fix.flow.values import (
    WITHOUT_GRAPH,
    Sort,
    is_never_trained,
    loss_inputs,
    parts_of,
    sort_of,
    takes_gradient,
)
from leakrepro.source.syntax import called_name, last_name


def changes(case: Case) -> Iterator[Change]:
    if not keeps_graph(case):
        return
    code, own = code_of(case), holder_stores(case)
    # The graph is counted for the first variable that reaches it, which may be only a result of the state.
    blamed = [store for statement in blamed_statements(case) for store in stores_in(code, statement)]
    inputs = code.inputs(*(store.value for store in own + blamed), stops=WITHOUT_GRAPH)
    statements = {code.statement_of(node) for node in inputs if node in code.parents and isinstance(node, ast.expr)}
    stores = [store for one in sorted(statements, key=code.line_of) for store in stores_in(code, one)]
    states = [store for store in stores if _is_carried(code, store)]
    # What only adds to itself is better changed where it adds.
    recurrent = [store for store in states if not _is_sum(code, store)]
    states = list({code.name_of(store.target): store for store in recurrent or states}.values())
    likelihood = Likelihood.LIKELY if recurrent else Likelihood.POSSIBLE
    trained = loss_inputs(code)
    keeps_values = all(is_never_trained(code, store.target, store, trained) for store in states)
    description = f"Detach {listed(code, [store.target for store in states])}"

    after, before = Rewrite(code), Rewrite(code)
    for store in states:
        name = after.text(store.target)
        line = f"{name} = {_detached(case, code, store, name)}"
        mentions = _mentions(code, store)
        after.insert_after(next(one for one in reversed(mentions) if not isinstance(one, ast.Return)), line)
        starts = (other.value for other in stores_to(code, code.name_of(store.target)))
        may_be_none = any(isinstance(start, ast.Constant) for start in starts)
        before.insert_before(mentions[0], f"if {name} is not None:\n    {line}" if may_be_none else line)
    # The gradient of a step's own result may still have to go through an attribute when its method returns.
    if any(isinstance(store.target, ast.Attribute) and store.target in trained for store in recurrent):
        yield from before.changes(f"{description} before each step", likelihood, keeps_values)
        likelihood = Likelihood.POSSIBLE
    yield from after.changes(f"{description} after each step", likelihood, keeps_values)


def _is_carried(code: Code, store: Store) -> bool:
    """Whether the value is computed from the one that the same statement gave the variable on an earlier pass."""
    if store.way is not Way.ASSIGNS or sort_of(code, store.value) in (Sort.PLAIN, Sort.ARRAY):
        return False
    if store.target not in code.inputs(store.value, stops=WITHOUT_GRAPH):
        return False
    # Of the variables that the state passes through, only the one that is read before it is assigned carries it.
    end = (store.statement.end_lineno or 0, store.statement.end_col_offset or 0)
    scope = code.scope_of(store.statement)
    readers = [load for load in code.readers(store.target) if code.scope_of(load) is scope]
    return not readers or any(position_of(load) < end for load in readers)


def _is_sum(code: Code, store: Store) -> bool:
    return reads_itself(code, store) and bool(parts_of(code, store))


def _mentions(code: Code, store: Store) -> list[ast.stmt]:
    """The statements of one step that have the state. A step is a pass of the loop that takes a gradient, if any."""
    loops = code.loops_around(store.statement)[::-1]
    training = (loop for loop in loops if any(map(takes_gradient, _nodes(code, loop))))
    step = next(training, loops[0] if loops else None)
    block = step.body if step else code.block_of(store.statement)
    name = code.name_of(store.target)
    return [statement for statement in block if name in map(code.name_of, ast.walk(statement))] or [store.statement]


def _nodes(code: Code, loop: ast.stmt) -> Iterator[ast.AST]:
    return (node for statement in code.with_callees(loop) for node in ast.walk(statement))


def _detached(case: Case, code: Code, store: Store, name: str) -> str:
    """An expression for the state without its graph, which depends on whether it is one tensor or several."""
    holder, kind = case.holder, ""
    if holder and last_name(store.target) in holder.names:
        kind = (
            "tuple" if holder.path.endswith("]") and holder.kind == "Tensor" and "'" not in holder.path else holder.kind
        )
    if not kind:
        starts = [
            origin for other in stores_to(code, code.name_of(store.target)) for origin in code.origins(other.value)
        ]
        is_lstm = any("LSTM" in called_name(node) for node in code.inputs(store.value) if isinstance(node, ast.Call))
        is_unknown = not any(sort_of(code, start) is Sort.ARRAY for start in starts)
        if any(isinstance(start, ast.List | ast.ListComp) for start in starts):
            kind = "list"
        elif any(isinstance(start, ast.Tuple) for start in starts) or (is_lstm and is_unknown):
            kind = "tuple"
    if kind == "dict":
        return f"{{key: part.detach() for key, part in {name}.items()}}"
    if kind == "list":
        return f"[part.detach() for part in {name}]"
    return f"tuple(part.detach() for part in {name})" if kind == "tuple" else f"{name}.detach()"
