"""Copy a small part of a large array before keeping it, so that the rest can be freed."""

import ast
from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import holder_stores
from leakrepro.experiments.fix.flow.values import Part, is_view, measured_shape, parts_of
from leakrepro.source.syntax import called_name

# Arrow and polars have no method that copies. Arrow's take() does, but polars' goes on sharing the bytes of strings.
_TAKE = '{}.take(pyarrow.array(range(len({})), "int64"))'
_POLARS_SERIES = "polars.Series({}.name, {}.to_list(), {}.dtype)"
_BY_PACKAGE = {
    "torch": "{}.clone()",
    "numpy": "{}.copy()",
    "pandas": "{}.copy()",
    "pyarrow": _TAKE,
    "polars": "polars.DataFrame({}.to_dict(as_series=False), schema={}.schema)",
    "xarray": "{}.copy()",
    "scipy": "{}.copy()",
    "cv2": "{}.copy()",
}
_BY_TYPE = {
    "Tensor": "{}.clone()",
    "ndarray": "{}.copy()",
    "memoryview": "bytes({})",
    "_ElementUnicodeResult": "str({})",
    **dict.fromkeys(("Table", "RecordBatch", "ChunkedArray"), _TAKE),
}
_BY_CALL = {"numpy": "{}.copy()", "to_numpy": "{}.copy()", "memoryview": "bytes({})", "xpath": "str({})"}
_MOST = 2


def changes(case: Case) -> Iterator[Change]:
    code, is_pinned = code_of(case), case.diagnosis.cause == causes.PINNED_VIEWS.name
    if case.diagnosis.cause == causes.RETAINED_GRAPH.name:
        return
    parts = [part for store in holder_stores(case) if store.adds for part in parts_of(code, store)]
    is_native = case.diagnosis.cause in (causes.NATIVE_MEMORY.name, causes.OUTSIDE_MALLOC.name)
    if is_pinned:
        parts = [part for part in parts if measured_shape(case, part) != ""]
    views = [part for part in parts if is_view(code, part.node)]
    if is_pinned and not views:
        views = [part for part in parts if measured_shape(case, part)] or parts
    elif not (is_pinned or is_native) and case.holder and case.holder.after.shown == case.holder.after.buffers > 0:
        return  # The arrays were seen to use all of their memory.
    forms = {part: _forms(case, code, part) for part in views}
    for choice in range(min(_MOST, max(map(len, forms.values()), default=0))):
        rewrite = Rewrite(code)
        for part, known in forms.items():
            form = known[min(choice, len(known) - 1)] if known else ""
            # A form that names the value twice must not compute it twice, so it goes where the view is cut.
            is_twice = form.count("{}") > 1
            nodes = code.origins(part.node) if is_twice and _has_effects(part.node) else [part.node]
            if form and not (is_twice and any(map(_has_effects, nodes))):
                for node in nodes:
                    rewrite.apply(node, _spelled(rewrite, form, node))
        description = f"Keep a copy of {listed(code, [part.node for part in views])}, and not a view"
        yield from rewrite.changes(description, Likelihood.LIKELY if is_pinned else Likelihood.POSSIBLE, True)


def _spelled(rewrite: Rewrite, form: str, node: ast.expr) -> str:
    for package in ("pyarrow", "polars"):
        if f"{package}." in form:
            form = form.replace(f"{package}.", f"{rewrite.imported(package, node)}.")
    return form


def _has_effects(node: ast.expr) -> bool:
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
    return any(called_name(call) not in ("slice", "head", "tail", "column") for call in calls)


def _forms(case: Case, code: Code, part: Part) -> list[str]:
    """The ways to copy it, by the library that it is likeliest to be from."""
    kind = case.holder.entry_kind if case.holder and not part.steps else ""
    if kind in _BY_TYPE:
        return [_BY_TYPE[kind]]
    if kind == "Series" and code.has_package("polars") and not code.has_package("pandas"):
        return [_POLARS_SERIES]
    found: list[str] = []
    waiting, seen = [part.node], set()
    while waiting and not found:  # The nearest call that shows the library decides.
        node = waiting.pop(0)
        for origin in (origin for origin in code.origins(node) if origin not in seen):
            seen.add(origin)
            if isinstance(origin, ast.Call):
                package = code.dotted(origin.func).partition(".")[0]
                found += filter(None, [_BY_CALL.get(called_name(origin)) or _BY_PACKAGE.get(package)])
            waiting += (inner for inner in ast.iter_child_nodes(origin) if isinstance(inner, ast.expr))
    if found[:1] in (["bytes({})"], ["str({})"]):
        return found[:1]
    return list(dict.fromkeys(found + [form for package, form in _BY_PACKAGE.items() if code.has_package(package)]))
