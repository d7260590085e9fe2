"""Keep a tensor's value without its autograd graph."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.scalars import is_scalar, is_used_as_tensor
from leakrepro.experiments.fix.flow.stores import Store, Way, holder_stores, keeps_graph, name_of, stores_in, stores_to
from leakrepro.experiments.fix.flow.values import (
    WITHOUT_GRAPH,
    Part,
    Sort,
    fields_of,
    is_view,
    loss_inputs,
    measured_shape,
    parts_of,
    sort_of,
    unpacked_from,
)


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    if not keeps_graph(case):
        return
    stores = [store for store in holder_stores(case) if _accumulates(code, store)]
    trained = loss_inputs(code)
    # Two holders of one graph must both let go before any of it is freed.
    others = [other for other in _beside(case, code, stores) if other.value not in trained]
    if others:
        yield from _detached(case, code, stores + others, trained, Likelihood.LIKELY)
    yield from _detached(case, code, stores, trained, Likelihood.POSSIBLE if others else Likelihood.LIKELY)
    yield from _whole_entries(case, code, stores, trained)


def _accumulates(code: Code, store: Store) -> bool:
    """An assignment counts if it adds to what was there, as a moving average does."""
    return store.way is not Way.ASSIGNS or name_of(code, store) in map(code.name_of, ast.walk(store.value))


def _with_graph(case: Case, code: Code, store: Store) -> list[Part]:
    parts = [part for part in parts_of(code, store) if measured_shape(case, part) != ""]
    sorts = {part: Sort.COMPUTED if unpacked_from(code, part.node) else sort_of(code, part.node) for part in parts}
    computed = [part for part in parts if sorts[part] is Sort.COMPUTED]
    return computed or [part for part in parts if sorts[part] is Sort.UNKNOWN]


def _beside(case: Case, code: Code, stores: list[Store]) -> list[Store]:
    """The other stores in the same loops or functions that keep something from the same computation."""
    made = code.inputs(*(store.value for store in stores), stops=WITHOUT_GRAPH)
    made = {node for node in made if isinstance(node, ast.Call | ast.arg)}
    blocks = {code.loop_of(store.statement) or code.scope_of(store.statement) for store in stores}
    found = []
    for block in blocks:
        for other in (store for node in ast.walk(block) for store in stores_in(code, node)):
            if other in stores or not _accumulates(code, other) or _is_made_in(code, other, block):
                continue
            parts = [part.node for part in _with_graph(case, code, other) if sort_of(code, part.node) is Sort.COMPUTED]
            if not made.isdisjoint(code.inputs(*parts, stops=WITHOUT_GRAPH)):
                found.append(other)
    return sorted(found, key=lambda store: code.line_of(store.statement))


def _is_made_in(code: Code, store: Store, block: ast.AST) -> bool:
    """Whether the block starts the store's variable anew, so that it lasts for one pass only."""
    others = stores_to(code, name_of(code, store))
    return any(code.is_inside(other.statement, block) and not _accumulates(code, other) for other in others)


def _detached(
    case: Case, code: Code, stores: list[Store], trained: set[ast.AST], likelihood: Likelihood
) -> Iterator[Change]:
    parts = {part: store for store in stores for part in _with_graph(case, code, store)}
    elsewhere = [part for part, store in parts.items() if not code.is_inside(part.node, store.statement)]
    if any(part.node in trained for part in elsewhere):
        return  # The entry is made earlier, and a gradient is taken through it before it is stored.
    scalars = [part for part in parts if is_scalar(case, code, part)]
    numbers = [part for part in scalars if not is_used_as_tensor(code, part, parts[part])]
    views = [part for part, store in parts.items() if store.adds and part not in scalars and is_view(code, part.node)]
    best = dict.fromkeys(parts, "{}.detach()") | dict.fromkeys(views, "{}.detach().clone()")
    for forms in [best | dict.fromkeys(numbers, "{}.item()"), best] if numbers else [best]:
        rewrite = Rewrite(code)
        for part, form in forms.items():
            rewrite.apply(part.node, form)
        calls = " or ".join(dict.fromkeys(form[2:] for form in forms.values()))
        description = f"Call {calls} on {listed(code, [part.node for part in parts])}"
        yield from rewrite.changes(description, likelihood, all(part.node not in trained for part in parts))


def _whole_entries(case: Case, code: Code, stores: list[Store], trained: set[ast.AST]) -> Iterator[Change]:
    """Detach each tensor of an entry that is a dict or a tuple, where the source does not show which those are."""
    rewrite, values = Rewrite(code), []
    for store in stores:
        origins = code.origins(store.value)
        kind = case.holder.entry_kind if case.holder else ""
        if store.way not in (Way.APPENDS, Way.SETS) or fields_of(code, store.value):
            continue
        if kind == "dict" or all(isinstance(origin, ast.Dict) for origin in origins):
            form = "{k: v.detach() if TORCH.is_tensor(v) else v for k, v in {}.items()}"
        elif kind == "tuple" or all(isinstance(origin, ast.Tuple) for origin in origins):
            form = f"tuple(v.detach() if TORCH.is_tensor(v) else v for v in {rewrite.text(store.value)})"
        else:
            continue
        rewrite.apply(store.value, form.replace("TORCH", rewrite.imported("torch", store.value)))
        values.append(store.value)
    description = f"Detach the tensors in {listed(code, values)}"
    yield from rewrite.changes(description, Likelihood.POSSIBLE, trained.isdisjoint(values))
