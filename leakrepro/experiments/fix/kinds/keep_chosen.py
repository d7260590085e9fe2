"""Keep something large, such as a model, only for the best entry so far, where only the best one's is read."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, is_same
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of, may_match, uses_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.scalars import large_fields
from leakrepro.experiments.fix.flow.stores import ANY, Way, stores_to
from leakrepro.experiments.fix.flow.values import effects_of, fields_of
from leakrepro.source.syntax import called_name, last_name


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    for container in containers_of(case):
        store = container.store
        if (
            container.stores != [store]
            or container.steps
            or not container.starts_empty
            or effects_of(code, store.target)
        ):
            continue
        rewrite = Rewrite(code)
        name = rewrite.text(store.target)
        # The entry that is being added is left whole, since the rest of its step may still use it.
        if lines := _by_field(case, container, name) or _by_index(container, name):
            rewrite.insert_before(store.statement, *lines)
        description = f"Keep what is large only for the best of {container.label}, as no other's is read"
        yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _by_field(case: Case, container: Container, name: str) -> list[str]:
    """For `max(results, key=...)["model"]`, beside reads of the other fields of all the results."""
    code, store = container.code, container.store
    fields = [field for field in large_fields(case, code, store) if container.uses_under(field)]
    reading = [use for use in container.readers if any(_reads(code, use.node, (ANY, field)) for field in fields)]
    calls = [code.parents[use.node] for use in reading if use.is_direct]
    if not (store.is_append and reading and len(calls) == len(reading) and _is_only_here(container)):
        return []
    match calls[0]:
        case ast.Call(func=ast.Name(id="max" | "min" as chooser), args=[_], keywords=[ast.keyword("key", key)]):
            pass
        case _:
            return []
    is_alike = all(isinstance(one, ast.Call) and called_name(one) == chooser for one in calls)
    is_alike = is_alike and all(is_same(word.value, key) for one in calls for word in getattr(one, "keywords", []))
    if not is_alike or not code.is_constant(key) or code.module_of(key) is not code.module_of(store.statement):
        return []
    if any(code.is_inside(use.node, key) for field in fields for use in container.uses_under(field)):
        return []
    entry, best = code.unused_name("entry"), code.unused_name("best_so_far")
    choosing = f"{best} = {chooser}({name}, key={ast.unparse(key)}, default=None)"
    origins = code.origins(store.value)
    if len(origins) == 1 and isinstance(origins[0], ast.Tuple):
        parts = ("None" if key in fields else f"{entry}[{key}]" for key, _ in fields_of(code, origins[0]))
        return [choosing, f"{name}[:] = [{entry} if {entry} is {best} else ({', '.join(parts)}) for {entry} in {name}]"]
    is_dict = all(isinstance(origin, ast.Dict) or called_name(origin) == "dict" for origin in origins)
    if not all(field.isidentifier() and all(fields_of(code, origin) for origin in origins) for field in fields):
        return []
    emptied = " = ".join(f'{entry}["{field}"]' if is_dict else f"{entry}.{field}" for field in fields)
    return [choosing, f"for {entry} in {name}:\n    if {entry} is not {best}:\n        {emptied} = None"]


def _reads(code: Code, node: ast.expr, path: tuple[str, str]) -> bool:
    uses = (use for use in uses_of(code, node) if may_match(use.steps, path))
    return any(use.how is How.WHOLE or len(use.steps) >= len(path) for use in uses)


def _is_only_here(container: Container) -> bool:
    """Whether the entry gets no other name, under which it could be read after a later step has emptied it."""
    code, value = container.code, container.store.value
    loads = (load for binding in code.reaching(value) for load in code.readers(binding) if load is not value)
    parents = (code.parents[load] for load in loads)
    return all(isinstance(parent, ast.Subscript | ast.Attribute | ast.FormattedValue) for parent in parents)


def _by_index(container: Container, name: str) -> list[str]:
    """For `models[np.argmax(scores)]` and `checkpoints[best_epoch]`."""
    code = container.code
    keys = [_key(code, use) for use in container.readers if use.how not in (How.COUNTS, How.TESTS, How.SEARCHES)]
    chosen = {_choice(container, key) if key else None for key in keys}
    if len(chosen) != 1 or not (choice := chosen.pop()) or not (container.is_dict or container.store.is_append):
        return []
    old, best = code.unused_name("old"), choice if choice.isidentifier() else code.unused_name("best_so_far")
    places = f"list({name})" if container.is_dict else f"range(len({name}))"
    loop = f"for {old} in {places}:\n    if {old} != {best}:\n        {name}[{old}] = None"
    indented = loop.replace("\n", "\n    ")
    return [loop] if best == choice else [f"if {name}:\n    {best} = {choice}\n    {indented}"]


def _key(code: Code, use: Use) -> ast.expr | None:
    parent = code.parents[use.node]
    return parent.slice if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load) else None


def _choice(container: Container, key: ast.expr) -> str | None:
    """How to write the key beside the store, if it can only ever move on to the newest entry."""
    code, store = container.code, container.store
    block, origins = code.block_of(store.statement), code.origins(key)
    loop = code.loop_of(store.statement)
    if len(origins) == 1 and (scores := _scores_of(origins[0])):
        # The scores must be added beside the entries, and never changed.
        adding = [one for one in stores_to(code, code.name_of(scores)) if one.adds]
        if len(adding) != 1 or adding[0].statement not in block or not is_same(adding[0].target, scores):
            return None
        other = Container(code, adding[0])
        is_parallel = is_same(other.store.key, store.key) if other.store.key and store.key else other.store.is_append
        changing = {"sort", "reverse", "pop", "clear", "remove"}
        is_changed = any(last_name(code.parents[use.node]) in changing for use in (*other.uses, *container.uses))
        is_fixed = (
            other.is_private
            and other.starts_empty
            and len(other.starts) == len(container.starts) == 1
            and not is_changed
        )
        is_here = code.module_of(origins[0]) is code.module_of(store.statement)
        return ast.unparse(origins[0]) if is_parallel and is_fixed and is_here else None
    if not (isinstance(key, ast.Name) and isinstance(loop, ast.For) and len(code.loops_around(loop)) == 1):
        return None
    is_from_zero = called_name(loop.iter) == "range" and len(getattr(loop.iter, "args", [])) == 1
    newest = store.key or (loop.target if is_from_zero and block is loop.body else None)
    is_skipped = not store.key and any(isinstance(node, ast.Continue) for node in ast.walk(loop))
    given = stores_to(code, code.name_of(key))
    inside = [one for one in given if code.is_inside(one.statement, loop)]
    before = [one for one in given if one.statement in code.block_of(loop) and one.statement.lineno < loop.lineno]
    if (
        not (newest and inside and before)
        or is_skipped
        or len(inside + before) != len(code.bindings[code.name_of(key)])
    ):
        return None
    starts_at = {ast.unparse(one.value) for one in before}
    is_newest = all(one.way is Way.ASSIGNS and is_same(one.value, newest) for one in inside)
    return key.id if is_newest and starts_at <= {"None", "0", "-1"} else None


def _scores_of(node: ast.expr) -> ast.expr | None:
    """`scores`, if the expression finds the place of the highest or the lowest of them."""
    match node:
        case ast.Call(func=ast.Name(id="int"), args=[inner]):
            return _scores_of(inner)
        case ast.Call(func=ast.Attribute(attr="argmax" | "argmin"), args=[scores], keywords=[]):
            return scores
        case ast.Call(
            func=ast.Attribute(value=scores, attr="index"), args=[ast.Call(args=[same], keywords=[]) as call]
        ):
            return scores if called_name(call) in ("max", "min") and is_same(scores, same) else None
        case ast.Call(func=ast.Name(id="max" | "min"), args=[scores], keywords=[ast.keyword("key", key)]):
            return scores if ast.unparse(key) == f"{ast.unparse(scores)}.get" else None
    return None
