"""Cut the link from each entry to the one before it, so that the newest does not keep them all."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import is_reflected
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import Way, holder_stores
from leakrepro.source.program import Name
from leakrepro.source.syntax import called_name


def changes(case: Case) -> Iterator[Change]:
    code, link = code_of(case), case.holder.link if case.holder else ""
    name = Name(None, f".{link}")
    heads = [store for store in holder_stores(case) if store.way is Way.ASSIGNS]
    bindings, loads = code.bindings[name], code.loads[name]
    if not heads or not bindings or any(is_reflected(code, binding) for binding in bindings):
        return
    depths = [_depth(code, load, link) for load in loads]
    is_walked = None in depths
    if is_walked and not all(_only_updates(code, load) for load in loads):
        return
    # Lines that look one link back still find it.
    kept = 0 if is_walked else max((depth or 0 for depth in depths), default=0)
    rewrite = Rewrite(code)
    for store in heads:
        path = [rewrite.text(store.target), *[link] * kept]
        tests = " and ".join(f"{'.'.join(path[: number + 2])} is not None" for number in range(kept))
        line = f"{'.'.join(path)}.{link} = None"
        rewrite.insert_after(store.statement, f"if {tests}:\n    {line}" if tests else line)
    description = f"Cut the `{link}` link behind {listed(code, [store.target for store in heads])}"
    yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=not is_walked)


def _depth(code: Code, load: ast.expr, link: str) -> int | None:
    """How many links back it looks. None if it may go on from there, as a loop or a recursion does."""
    parent = code.parents[load]
    if isinstance(parent, ast.Attribute) and parent.attr == link:
        further = _depth(code, parent, link)
        return further and further + 1
    if isinstance(parent, ast.Attribute):
        return None if code.functions_named(parent) else 1
    return 1 if isinstance(parent, ast.Compare | ast.If | ast.UnaryOp) or getattr(parent, "test", 0) is load else None


def _only_updates(code: Code, load: ast.expr) -> bool:
    """Whether the walk hands nothing back, as a tree search's backup does. One that gathers a path needs it all."""
    function = code.function_of(load)
    block = code.loop_of(load) or function
    if _depth(code, load, getattr(load, "attr", "")):
        return True
    nodes = list(ast.walk(block)) if block else []
    is_local_total = any(isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) for node in nodes)
    gathers = any(isinstance(node, ast.Yield) or called_name(node) in ("append", "insert", "print") for node in nodes)
    updates = any(isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute) for node in nodes)
    return updates and not (gathers or is_local_total)
