"""Keep only the newest entries of a container, where no line reads any other."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, is_same
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import ANY, Way
from leakrepro.experiments.fix.flow.values import effects_of, is_fixed_at
from leakrepro.source.syntax import called_name, dotted_root

Size = int | ast.expr


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    rewrite, labels, keeps_values = Rewrite(code), [], True
    for container in containers_of(case):
        if any(effects_of(code, store.target) for store in container.stores):
            continue
        if _by_step(rewrite, container) if container.is_dict else _by_position(rewrite, container):
            labels.append(container.label)
        elif not container.is_dict and _after_reading(rewrite, container):
            labels.append(container.label)
            keeps_values = False
    description = f"Keep only the newest entries of {' and '.join(labels)}, as no others are read"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values)


def _is_list(container: Container) -> bool:
    return not any("deque" in ast.unparse(start) for start in container.starts) and all(
        store.is_append or store.way is Way.EXTENDS for store in container.stores
    )


def _by_position(rewrite: Rewrite, container: Container) -> bool:
    code, readers = container.code, [use for use in container.readers if use.is_direct]
    sizes = [_tail(code, use) for use in readers if use.how not in (How.COUNTS, How.TESTS)]
    if not sizes or not (size := _largest(container, sizes)):
        return False
    counts = [_compared_with(code, use, size) for use in readers if use.how is How.COUNTS]
    # A list that is at least as long as any length it is compared with gives each comparison the same result.
    enough = _largest(container, sizes + counts)
    if not _is_list(container) or not (enough or all(store.is_append for store in container.stores)):
        return False
    for store in container.stores:
        name = rewrite.text(store.target)
        if enough:
            rewrite.insert_after(store.statement, f"del {name}[{_tail_bound(enough)}]")
        else:  # Its length is read, so each old entry leaves an empty place.
            place = f"-{int(size) + 1}" if size.isdecimal() else f"-{size} - 1"
            rewrite.insert_after(store.statement, f"if len({name}) > {size}:\n    {name}[{place}] = None")
    return True


def _tail_bound(size: str) -> str:
    return f":-{size}" if size.isalnum() or size.isidentifier() else f": -{size}"


def _tail(code: Code, use: Use) -> Size | None:
    """How many entries from the end this use reads, as in `rows[-1]` and `rows[-size:]`."""
    parent = code.parents[use.node]
    if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load) and parent.value is use.node:
        index = parent.slice
        is_forward = not isinstance(index, ast.Slice) or (index.step is None and _is_from_end(index.upper))
        match index.lower if isinstance(index, ast.Slice) else index:
            case ast.UnaryOp(op=ast.USub(), operand=size) if is_forward:
                return size.value if isinstance(size, ast.Constant) and isinstance(size.value, int) else size
    return None


def _is_from_end(index: ast.expr | None) -> bool:
    return index is None or isinstance(index, ast.UnaryOp)


def _compared_with(code: Code, use: Use, size: str) -> Size | None:
    """The length from which a comparison of `len(rows)` always gives the same result."""
    match code.parents[code.parents[use.node]]:
        case ast.Compare(ops=[operator], comparators=[other]) if other is not code.parents[use.node]:
            is_reached = isinstance(operator, ast.GtE | ast.Lt)
            if isinstance(other, ast.Constant) and isinstance(other.value, int):
                return other.value + (not is_reached)
            return other if is_reached and ast.unparse(other) == size else None
    return None


def _largest(container: Container, sizes: list[Size | None]) -> str | None:
    """An expression for the largest of the sizes, if each means the same wherever the container is added to."""
    texts: list[str | None] = [
        _spelled(container, size) if size else None for size in sizes if not isinstance(size, int)
    ]
    if None in texts:
        return None
    number = max((size for size in sizes if isinstance(size, int)), default=0)
    parts = list(dict.fromkeys(filter(None, texts))) + ([str(number)] if number > bool(texts) else [])
    return None if not parts else parts[0] if len(parts) == 1 else f"max({', '.join(parts)})"


def _spelled(container: Container, size: ast.expr) -> str | None:
    code = container.code
    if all(is_fixed_at(code, size, store.statement) for store in container.stores):
        return ast.unparse(size) if dotted_root(size) else f"({ast.unparse(size)})"
    origins = code.origins(size)
    numbers = [
        one.value for one in origins if isinstance(one, ast.Constant) and isinstance(one.value, int) and one.value
    ]
    is_changed = any(
        isinstance(code.parents[node], ast.AugAssign) for node in code.inputs(size) if node in code.parents
    )
    return str(max(numbers)) if numbers and len(numbers) == len(origins) and not is_changed else None


def _after_reading(rewrite: Rewrite, container: Container) -> bool:
    """Empty a list at the end of each pass of a loop that adds to it, and reads back as many entries as it added."""
    code, readers = container.code, [use for use in container.readers if use.is_direct]
    sizes = [_tail(code, use) for use in readers]
    loops = {code.loop_of(use.node) for use in readers}
    if len(loops) != 1 or not (loop := loops.pop()) or not _is_list(container) or len(container.stores) != 1:
        return False
    filling = code.loop_of(container.store.statement)
    if not isinstance(filling, ast.For) or filling not in loop.body or not container.store.is_append:
        return False
    items = filling.iter.args[0] if isinstance(filling.iter, ast.Call) and filling.iter.args else filling.iter
    passes = ast.unparse(items) if called_name(filling.iter) == "range" else f"len({ast.unparse(items)})"
    adds_always = container.store.statement in filling.body and not any(
        isinstance(node, ast.Break | ast.Continue) for node in ast.walk(filling)
    )
    is_after = all(use.node.lineno > (filling.end_lineno or 0) for use in readers)
    if not (
        adds_always and is_after and all(isinstance(one, ast.expr) and ast.unparse(one) == passes for one in sizes)
    ):
        return False
    rewrite.insert_before(filling, f"{rewrite.text(container.store.target)}.clear()")
    return True


def _by_step(rewrite: Rewrite, container: Container) -> bool:
    """A dict by a loop's counter, of which only `states[step]` and `states[step - 1]` and the like are read."""
    code = container.code
    stores = [store for store in container.stores if code.loop_of(store.statement)]
    if len(stores) != 1 or not stores[0].key or ANY in container.steps:
        return False
    store, (counter, ahead) = stores[0], _offset(stores[0].key)
    loop = code.loop_of(store.statement)
    if not (isinstance(loop, ast.For) and called_name(loop.iter) == "range" and is_same(loop.target, counter)):
        return False
    if len(getattr(loop.iter, "args", [])) > 2 or len(code.loops_around(loop)) > 1:
        return False
    offsets = []
    for use in container.readers:
        match code.parents[use.node]:
            case ast.Subscript(slice=key, ctx=ast.Load()) | ast.Compare(left=key) if use.is_direct:
                pass
            case ast.Attribute(attr="get") as method if getattr(code.parents[method], "args", None):
                key = code.parents[method].args[0]  # type: ignore[attr-defined]
            case _:
                return False
        name, offset = _offset(key)
        if code.reaching(name) != [loop.target] or not code.is_inside(name, loop):
            return False
        offsets.append(offset)
    if offsets:
        back = 1 - min(*offsets, ahead)
        key_text = f"{ast.unparse(counter)} - {back}" if back > 0 else ast.unparse(counter)
        rewrite.insert_after(store.statement, f"{rewrite.text(store.target)}.pop({key_text}, None)")
    return bool(offsets)


def _offset(key: ast.expr) -> tuple[ast.expr, int]:
    match key:
        case ast.BinOp(left=name, op=ast.Add() | ast.Sub() as sign, right=ast.Constant(value=int(number))):
            return name, number if isinstance(sign, ast.Add) else -number
    return key, 0
