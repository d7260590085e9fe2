"""Keep a tensor's value without its autograd graph."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.scalars import is_scalar, is_used_as_tensor
from leakrepro.experiments.fix.flow.stores import (
    Store,
    Way,
    holder_stores,
    keeps_graph,
    name_of,
    reads_itself,
    stores_in,
    stores_to,
)
from leakrepro.experiments.fix.flow.values import (
    WITHOUT_GRAPH,
    Part,
    Sort,
    fields_of,
    is_never_trained,
    is_view,
    loss_inputs,
    measured_shape,
    parts_of,
    sort_of,
    unpacked_from,
)
from leakrepro.source.syntax import called_name

_IF_TENSOR = "{}.detach() if torch.is_tensor({}) else {}"
_EACH_PART = "tuple(v.detach() if torch.is_tensor(v) else v for v in {})"
_EACH_VALUE = "{k: v.detach() if torch.is_tensor(v) else v for k, v in {}.items()}"


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    if not keeps_graph(case):
        return
    stores = [store for store in holder_stores(case) if _accumulates(code, store)]
    trained = loss_inputs(code)
    # Two holders of one graph must both let go before any of it is freed.
    others = [other for other in _beside(case, code, stores) if not _is_loss(other, trained)]
    if others:
        yield from _detached(case, code, stores + others, trained, Likelihood.LIKELY)
    yield from _detached(case, code, stores, trained, Likelihood.POSSIBLE if others else Likelihood.LIKELY)
    yield from _whole_entries(case, code, stores, trained)


def _is_loss(store: Store, trained: set[ast.AST]) -> bool:
    return store.value in trained and not isinstance(store.target, ast.Attribute)


def _accumulates(code: Code, store: Store) -> bool:
    """An assignment counts if it adds to what was there, as a moving average does."""
    return store.way is not Way.ASSIGNS or reads_itself(code, store)


def _with_graph(case: Case, code: Code, store: Store) -> list[Part]:
    parts = [part for part in parts_of(code, store) if measured_shape(case, part) != ""]
    computed = [part for part in parts if _is_computed(code, part)]
    return computed or [part for part in parts if sort_of(code, part.node) is Sort.UNKNOWN]


def _is_computed(code: Code, part: Part) -> bool:
    return bool(unpacked_from(code, part.node)) or sort_of(code, part.node) is Sort.COMPUTED


def _mixed_form(code: Code, node: ast.expr) -> str | None:
    """How to detach what is a tensor only at times, or is several values of which only some may be tensors."""
    inner = node.value if isinstance(node, ast.Starred) else node
    for binding in code.reaching(inner):
        parent = code.parents[binding]
        if isinstance(parent, ast.arguments) and binding is parent.kwarg:
            return _EACH_VALUE
        if isinstance(parent, ast.arguments) and binding is parent.vararg:
            return _EACH_PART
        loop = code.parents[parent] if isinstance(parent, ast.Tuple) else parent
        if called_name(getattr(loop, "iter", loop)) in ("items", "values"):
            return _IF_TENSOR
    is_given = any(isinstance(binding, ast.arg) for binding in code.reaching(node))
    is_plain_at_times = any(sort_of(code, origin) is Sort.PLAIN for origin in code.origins(node))
    return _EACH_PART if inner is not node else _IF_TENSOR if is_given and is_plain_at_times else None


def _apply(rewrite: Rewrite, code: Code, node: ast.expr, form: str) -> None:
    if "torch." in form:
        form = form.replace("torch.", f"{rewrite.imported('torch', node)}.")
    is_operand = form.startswith("{}.detach() if") and isinstance(code.parents[node], ast.BinOp)
    node = node.value if isinstance(node, ast.Starred) else node
    rewrite.apply(node, f"({form})" if is_operand else form)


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
            parts = [part.node for part in _with_graph(case, code, other) if _is_computed(code, part)]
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
    mixed = {part: form for part in parts if (form := _mixed_form(code, part.node))}
    scalars = [part for part in parts if part not in mixed and is_scalar(case, code, part)]
    numbers = [part for part in scalars if not is_used_as_tensor(code, part, parts[part])]
    views = [part for part, store in parts.items() if store.adds and part not in scalars and is_view(code, part.node)]
    exact = dict.fromkeys(parts, "{}.detach()") | dict.fromkeys(views, "{}.detach().clone()") | mixed
    keeps_values = all(is_never_trained(code, part.node, store, trained) for part, store in parts.items())
    for forms in [exact | dict.fromkeys(numbers, "{}.item()"), exact] if numbers else [exact]:
        rewrite = Rewrite(code)
        for part, form in forms.items():
            _apply(rewrite, code, part.node, form)
        calls = " or ".join(dict.fromkeys(".detach()" if part in mixed else form[2:] for part, form in forms.items()))
        description = f"Call {calls} on {listed(code, [part.node for part in parts])}"
        yield from rewrite.changes(description, likelihood, keeps_values)


def _whole_entries(case: Case, code: Code, stores: list[Store], trained: set[ast.AST]) -> Iterator[Change]:
    """Detach each tensor of an entry that is a dict or a tuple, where the source does not show which those are."""
    rewrite, values = Rewrite(code), []
    for store in stores:
        origins = code.origins(store.value)
        kind = case.holder.entry_kind if case.holder else ""
        if store.way not in (Way.APPENDS, Way.SETS) or fields_of(code, store.value):
            continue
        if kind == "dict" or all(isinstance(origin, ast.Dict) for origin in origins):
            _apply(rewrite, code, store.value, _EACH_VALUE)
        elif kind == "tuple" or all(isinstance(origin, ast.Tuple) for origin in origins):
            _apply(rewrite, code, store.value, _EACH_PART)
        else:
            continue
        values.append(store.value)
    description = f"Detach the tensors in {listed(code, values)}"
    yield from rewrite.changes(description, Likelihood.POSSIBLE, trained.isdisjoint(values))
