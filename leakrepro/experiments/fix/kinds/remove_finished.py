"""Remove each piece of work from its list or dict once its result has been used."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, is_same
from leakrepro.experiments.fix.flow.reads import Container, How, containers_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.values import is_task
from leakrepro.source.syntax import called_name, last_name

_WRAPPING = ("as_completed", "tqdm", "enumerate", "zip")


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    if case.holder:
        for loop in code.nodes:
            if isinstance(loop, ast.For):
                yield from _while_reading(code, loop, case.holder.names)
    for container in containers_of(case):
        yield from _when_picked(container) if container.is_dict else _when_done(container)


def _when_done(container: Container) -> Iterator[Change]:
    """A collection of tasks that nothing reads is there only to keep them until they end."""
    code, rewrite = container.code, Rewrite(container.code)
    for store in [] if container.readers else container.stores:
        if isinstance(store.value, ast.Name) and is_task(code, store.value):
            remove = f"{rewrite.text(store.target)}.{'remove' if store.is_append else 'discard'}"
            rewrite.insert_after(store.statement, f"{store.value.id}.add_done_callback({remove})")
    yield from rewrite.changes(f"Remove each task from {container.label} as it ends", Likelihood.LIKELY, True)


def _while_reading(code: Code, loop: ast.For, names: list[str]) -> Iterator[Change]:
    """Take each future out of its collection, in the loop that reads the results."""
    node, future, is_unordered = loop.iter, loop.target, False
    while isinstance(node, ast.Call) and called_name(node) in _WRAPPING and node.args:
        position = next((n for n, one in enumerate(node.args) if last_name(one) in names), 0)
        if called_name(node) in ("enumerate", "zip") and isinstance(future, ast.Tuple):
            future = future.elts[position + (called_name(node) == "enumerate")]
        is_unordered |= called_name(node) == "as_completed"
        node = node.args[position]
    if last_name(node) not in names or not isinstance(future, ast.Name):
        return
    parents = (code.parents[load] for load in code.readers(future))
    if not (is_unordered or any(isinstance(one, ast.Await) or last_name(one) in ("result", "get") for one in parents)):
        return
    if is_unordered and any(code.dotted(part) == "asyncio.as_completed" for part in ast.walk(loop.iter)):
        return  # It gives new coroutines, and not the tasks.
    rewrite, name, origins = Rewrite(code), ast.unparse(node), code.origins(node)
    is_dict = all(isinstance(origin, ast.Dict | ast.DictComp) for origin in origins)
    loads = [load for binding in code.reaching(node) for load in code.readers(binding) if load is not node]
    total, counts, lookups = code.unused_name(f"{last_name(node)}_count"), [], []
    for load in loads:
        parent = code.parents[load]
        is_before = code.scope_of(load) is code.scope_of(loop) and load.lineno < loop.body[0].lineno
        if isinstance(parent, ast.Subscript) and code.is_inside(load, loop) and is_same(parent.slice, future):
            lookups.append(parent)
        elif isinstance(parent, ast.Call) and called_name(parent) == "len" and not is_before:
            counts.append(parent)
        elif not is_before or isinstance(parent, ast.Assign):
            return
    outer = code.loops_around(loop)[:-1]
    if outer and not all(code.is_inside(origin, outer[-1]) for origin in origins):
        return  # The next pass would read them again.
    if any(code.scope_of(call) is not code.scope_of(loop) for call in counts):
        return
    if counts:
        rewrite.insert_before(loop, f"{total} = len({name})")
    for call in counts:
        rewrite.replace(call, total)
    if not is_unordered:
        if is_dict or not all(isinstance(origin, ast.List | ast.ListComp) for origin in origins):
            return
        rewrite.replace(node, f"({name}.pop(0) for _ in range(len({name})))")
    elif (
        len(lookups) == 1
        and code.statement_of(lookups[0]) in loop.body
        and isinstance(code.parents[lookups[0]], ast.Assign)
    ):
        rewrite.replace(lookups[0], f"{name}.pop({future.id})")
    elif lookups:
        rewrite.insert_after(loop.body[-1], f"del {name}[{future.id}]")
    else:
        rewrite.insert_before(loop.body[0], f"del {name}[{future.id}]" if is_dict else f"{name}.remove({future.id})")
    description = f"Remove each future from {listed(code, [node])} once its result is used"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _when_picked(container: Container) -> Iterator[Change]:
    """A dict of pending work has one line that reads an entry, and that line is its last use."""
    code, rewrite = container.code, Rewrite(container.code)
    if len(container.readers) != 1 or container.readers[0].how is not How.PICKS:
        return
    node = container.readers[0].node
    pick = code.parents[node]
    # A key that is drawn at random, or whose entry is updated, will be wanted again.
    keys = (store.key for store in container.stores if store.key)
    if isinstance(pick, ast.Subscript) and isinstance(pick.ctx, ast.Load) and not isinstance(pick.slice, ast.Constant):
        is_random = any(
            "rand" in called_name(part) or "choice" in called_name(part) for part in code.inputs(pick.slice)
        )
        is_remembered = any(code.statement_of(key) is code.statement_of(pick) for key in keys)
        is_repeated = code.loop_of(pick) or code.scope_of(pick) is not code.scope_of(container.store.statement)
        if is_repeated and not (is_random or is_remembered):
            rewrite.replace(pick, f"{rewrite.text(node)}.pop({rewrite.text(pick.slice)})")
    description = f"Remove each entry of {listed(code, [node])} as it is read"
    yield from rewrite.changes(description, Likelihood.POSSIBLE, keeps_values=False)
