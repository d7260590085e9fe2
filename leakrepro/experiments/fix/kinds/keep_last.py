"""Keep only the newest entries of a container, or its first few, where no line reads any other."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, is_same
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of, is_reflected
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import ANY, Store, Way, holder_stores
from leakrepro.experiments.fix.flow.values import effects_of, is_fixed_at
from leakrepro.source.syntax import called_name, dotted_root

Size = int | ast.expr


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    rewrite, labels = Rewrite(code), []
    for container in containers_of(case):
        ways = (_by_step,) if container.is_dict else (_by_position, _after_reading)
        is_plain = not any(effects_of(code, store.target) for store in container.stores)
        if is_plain and any(way(rewrite, container) for way in ways):
            labels.append(container.label)
    stores = holder_stores(case)
    if not labels and _when_joined(rewrite, code, stores):
        labels.append(listed(code, [store.target for store in stores]))
    description = f"Keep only the entries of {' and '.join(labels)} that are read"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _is_list(container: Container) -> bool:
    return not any("deque" in ast.unparse(start) for start in container.starts) and all(
        store.is_append or store.way is Way.EXTENDS for store in container.stores
    )


def _by_position(rewrite: Rewrite, container: Container) -> bool:
    code, stores = container.code, container.stores
    picks = [use for use in container.readers if use.how not in (How.COUNTS, How.TESTS)]
    heads = [_head(code, use.node) for use in picks]
    sizes = [_tail(code, use.node) for use, head in zip(picks, heads, strict=True) if not head]
    first, last = _largest(code, stores, [*filter(None, heads)]), _largest(code, stores, sizes)
    if not picks or (any(heads) and not first) or (sizes and not last) or not _is_list(container):
        return False
    counts = [_compared_with(code, use, last or "") for use in container.readers if use.how is How.COUNTS]
    # A list that is at least as long as any length it is compared with gives each comparison the same result.
    enough = _largest(code, stores, sizes + counts)
    is_counted = bool(counts) and not enough
    if is_counted and not all(store.is_append for store in stores):
        return False
    for store in stores:
        name = rewrite.text(store.target)
        if is_counted:  # Each entry that goes leaves an empty place.
            place = f"-{int(last or 0) + 1}" if not last or last.isdecimal() else f"-{last} - 1"
            length = " + ".join(filter(None, (first, last)))
            rewrite.insert_after(store.statement, f"if len({name}) > {length}:\n    {name}[{place}] = None")
        else:
            rewrite.insert_after(store.statement, f"del {name}[{_between(first, enough)}]")
    return True


def _when_joined(rewrite: Rewrite, code: Code, stores: list[Store]) -> bool:
    """For an array that is made longer, as in `rows = np.vstack([rows, new])`."""
    if len(stores) != 1 or stores[0].way is not Way.ASSIGNS:
        return False
    store = stores[0]
    match store.value:
        case ast.Call(args=[ast.List(elts=[old, *_]) | ast.Tuple(elts=[old, *_]), *axes], keywords=keywords):
            is_by_rows = all(ast.unparse(axis) == "0" for axis in (*axes, *(word.value for word in keywords)))
            if called_name(store.value) not in ("cat", "concatenate", "vstack") or not is_by_rows:
                return False
        case ast.BinOp(left=old, op=ast.Add(), right=ast.List()):
            pass
        case _:
            return False
    loads = [load for load in code.readers(store.target) if load is not old]
    size = _largest(code, stores, [_tail(code, load) for load in loads])
    if not size or not is_same(old, store.target) or is_reflected(code, store.target):
        return False
    rewrite.replace(store.value, f"{rewrite.operand(store.value)}[-{size}:]")
    return True


def _between(first: str | None, last: str | None) -> str:
    """The slice that has all but those first and last entries."""
    is_simple = all(part.isdecimal() or part.isidentifier() for part in (first, last) if part)
    return (":" if is_simple else " : ").join([first or "", f"-{last}" if last else ""]).strip()


def _head(code: Code, node: ast.expr) -> Size | None:
    """How many entries from the start are read, as in `rows[0]` and `rows[:8]`."""
    match code.parents[node]:
        case ast.Subscript(slice=ast.Constant(value=int(index)), ctx=ast.Load()):
            return index + 1
        case ast.Subscript(slice=ast.Slice(lower=None, upper=ast.expr() as size, step=None), ctx=ast.Load()):
            numbers = [getattr(origin, "value", None) for origin in code.origins(size)]
            if all(isinstance(number, int) for number in numbers):  # A negative size would count from the end.
                return size.value if isinstance(size, ast.Constant) and isinstance(size.value, int) else size
    return None


def _tail(code: Code, node: ast.expr) -> Size | None:
    """How many entries from the end are read, as in `rows[-1]` and `rows[-size:]`."""
    parent = code.parents[node]
    if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load) and parent.value is node:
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


def _largest(code: Code, stores: list[Store], sizes: list[Size | None]) -> str | None:
    """An expression for the largest of the sizes, if each means the same wherever the container is added to."""
    texts: list[str | None] = [
        _spelled(code, stores, size) if size else None for size in sizes if not isinstance(size, int)
    ]
    if None in texts:
        return None
    number = max((size for size in sizes if isinstance(size, int)), default=0)
    parts = list(dict.fromkeys(filter(None, texts))) + ([str(number)] if number > bool(texts) else [])
    return None if not parts else parts[0] if len(parts) == 1 else f"max({', '.join(parts)})"


def _spelled(code: Code, stores: list[Store], size: ast.expr) -> str | None:
    if all(is_fixed_at(code, size, store.statement) for store in stores):
        is_whole = dotted_root(size) or isinstance(size, ast.Subscript)
        return Rewrite(code).text(size) if is_whole else f"({ast.unparse(size)})"
    origins = code.origins(size)
    numbers = [
        one.value for one in origins if isinstance(one, ast.Constant) and isinstance(one.value, int) and one.value
    ]
    is_changed = any(
        isinstance(code.parents[node], ast.AugAssign) for node in code.inputs(size) if node in code.parents
    )
    return str(max(numbers)) if numbers and len(numbers) == len(origins) and not is_changed else None


def _after_reading(rewrite: Rewrite, container: Container) -> bool:
    """Empty a list at the start of each pass of a loop that adds to it, and reads back as many entries as it added."""
    code, readers = container.code, container.readers
    sizes = [_tail(code, use.node) for use in readers]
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
            case ast.Attribute(attr="get") as method if arguments := getattr(code.parents[method], "args", None):
                key = arguments[0]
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
