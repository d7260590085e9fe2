"""Give a cache a limit: one of functools', or a dict that is filled when a key is missing."""

import ast
import re
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.bounds import bound_for
from leakrepro.experiments.fix.flow.code import Code, code_of, is_same, is_stored
from leakrepro.experiments.fix.flow.reads import Container, How, containers_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import blamed_statements
from leakrepro.experiments.fix.flow.values import may_vary
from leakrepro.record.inspection import CACHE
from leakrepro.source.syntax import FUNCTIONS, Function, called_name, last_name

_USUAL = 128  # lru_cache's own default


def changes(case: Case) -> Iterator[Change]:
    code, bound = code_of(case), bound_for(case, _USUAL)
    holder = case.holder
    named = {holder.cached.rpartition(".")[2], *holder.names} if holder else set()
    ran = {code.function_of(statement) for statement in blamed_statements(case)}
    is_cache = bool(holder and (holder.maker is CACHE or holder.cached or "<cache>" in holder.path))
    for node in code.nodes:
        if code.dotted(node) not in ("functools.cache", "functools.lru_cache") or not isinstance(node, ast.expr):
            continue
        parent = code.parents[node]
        has_size = called_name(node) == "lru_cache" and isinstance(parent, ast.Call) and parent.func is node
        maker = parent if has_size and isinstance(parent, ast.Call) else node
        outer = code.parents[maker]
        words = {outer.name} if isinstance(outer, FUNCTIONS) else set(map(last_name, ast.walk(code.statement_of(node))))
        if (is_cache and named & words - {""}) or (not holder and outer in ran):
            yield from _bound_decorator(code, maker, bound, Likelihood.LIKELY if is_cache else Likelihood.POSSIBLE)
    for container in containers_of(case):
        if _is_memo(container):
            rewrite, store = Rewrite(code), container.store
            name = rewrite.text(store.target)
            rewrite.insert_before(
                store.statement, f"if len({name}) >= {bound}:\n    {name}.pop(next(iter({name})), None)"
            )
            description = f"Keep only the newest {bound} entries of the cache {container.label}"
            yield from rewrite.changes(description, Likelihood.LIKELY, _is_repeatable(code, store.value))


def _bound_decorator(code: Code, maker: ast.expr, bound: int, likelihood: Likelihood) -> Iterator[Change]:
    function = code.parents[maker]
    if isinstance(function, FUNCTIONS):
        yield from _as_property(code, function, maker, likelihood)
    rewrite = Rewrite(code)
    if isinstance(maker, ast.Call):
        sizes = [*maker.args[:1], *(word.value for word in maker.keywords if word.arg == "maxsize")]
        limits = (getattr(origin, "value", None) for size in sizes for origin in code.origins(size))
        if any(isinstance(limit, int) and limit <= bound for limit in limits):
            return
        if sizes:
            rewrite.replace(sizes[0], str(bound))
        elif not maker.keywords and bound < _USUAL:
            rewrite.replace(maker, f"{rewrite.text(maker.func)}(maxsize={bound})")
    elif called_name(maker) == "cache" or bound < _USUAL:
        rewrite.replace(maker, f"{rewrite.imported('functools.lru_cache', maker, replacing=maker)}(maxsize={bound})")
    results = code.returns(function) if isinstance(function, FUNCTIONS) else [function]
    description = f"Keep only {bound} results in the cache at {code.place(maker)}"
    yield from rewrite.changes(description, likelihood, _is_repeatable(code, *results))


def _as_property(code: Code, method: Function, maker: ast.expr, likelihood: Likelihood) -> Iterator[Change]:
    """A cached method's keys keep every object. If it takes nothing else, each object can keep its own result."""
    owner = code.parents[method]
    others = [one for one in method.decorator_list if one is not maker]
    if (
        not isinstance(owner, ast.ClassDef)
        or ast.unparse(method.args) != "self"
        or len(code.definitions[method.name]) > 1
    ):
        return
    if re.search(r"__slots__|slots=True|NamedTuple", ast.unparse(owner)) or set(map(called_name, others)) - {
        "property"
    }:
        return
    rewrite, name = Rewrite(code), maker.func if isinstance(maker, ast.Call) else maker
    mentions = [node for node in code.nodes if isinstance(node, ast.Attribute) and node.attr == method.name]
    for mention in [] if others else mentions:
        call = code.parents[mention]
        if not isinstance(call, ast.Call) or call.func is not mention or call.args or owner.bases:
            return
        rewrite.replace(call, rewrite.text(mention))
    if others:
        rewrite.undecorate(others[0])
    rewrite.replace(maker, rewrite.imported("functools.cached_property", maker, replacing=name))
    description = f"Cache `{method.name}` at {code.place(method)} on each object, and not on the class"
    yield from rewrite.changes(description, likelihood, keeps_values=True)


def _is_memo(container: Container) -> bool:
    """Whether one place looks for a key, computes its value if it is missing, and then only reads that value."""
    code, store = container.code, container.store
    if len(container.stores) != 1 or not (store.key and container.is_dict and container.starts_empty):
        return False
    place = code.loop_of(store.statement) or code.scope_of(store.statement)
    hows, is_guarded = set(), False
    for use in container.readers:
        match code.parents[use.node]:
            case ast.Subscript(slice=key) if use.how is How.PICKS:
                handlers = (outer for outer in code.ancestors(store.statement) if isinstance(outer, ast.ExceptHandler))
                is_guarded |= any(isinstance(one, ast.Try) for one in code.ancestors(key)) or any(handlers)
            case ast.Compare(left=key) if use.how is How.SEARCHES:
                is_guarded = True
            case ast.Attribute(attr="get") as method if len(arguments := getattr(code.parents[method], "args", [])):
                key, is_guarded = arguments[0], True
            case _:
                return False
        hows.add(use.how)
        if not is_same(key, store.key) or not code.is_inside(use.node, place):
            return False
    # The store must be skipped on a hit. If it always runs, it replaces a state that the next call builds on.
    block = code.block_of(store.statement)
    returns = any(
        isinstance(node, ast.Return) for one in block[: block.index(store.statement)] for node in ast.walk(one)
    )
    is_conditional = returns or isinstance(code.parents[store.statement], ast.If | ast.ExceptHandler)
    looked_up = {use.node for use in container.readers}
    is_changed = any(use.how is How.ADDS or is_stored(code.parents[use.node]) for use in container.uses_under())
    calls = (node for node in code.inputs(store.value) if isinstance(node, ast.Call))
    is_recursive = any(code.is_inside(store.statement, function) for call in calls for function in code.callees(call))
    builds_on = not looked_up.isdisjoint(code.inputs(store.value))
    return How.PICKS in hows and is_guarded and is_conditional and not (is_changed or builds_on or is_recursive)


def _is_repeatable(code: Code, *values: ast.AST) -> bool:
    """Whether computing a value again gives the same, as far as the source shows. Its arguments do not count."""
    statements = [inner for value in values for inner in code.with_callees(code.statement_of(value))]
    inputs = {node for node in code.inputs(*values) if any(code.scope_of(node) is code.scope_of(one) for one in values)}
    return not may_vary(inputs.union(*map(ast.walk, statements)))
