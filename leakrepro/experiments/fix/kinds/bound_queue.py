"""Give a queue a limit, so that its producer waits for its consumer."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.bounds import bound_for
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import blamed_statements
from leakrepro.source.syntax import called_name, last_name

_USUAL = 8
_QUEUES = {
    "queue.Queue",
    "queue.SimpleQueue",
    "asyncio.Queue",
    "multiprocessing.Queue",
    "multiprocessing.JoinableQueue",
}


def changes(case: Case) -> Iterator[Change]:
    code, bound = code_of(case), bound_for(case, _USUAL)
    names = case.holder.names if case.holder else []
    blamed = {node for statement in blamed_statements(case) for node in ast.walk(statement)}
    for call in code.calls:
        full = code.dotted(call.func).removeprefix("torch.")
        sizes = [*call.args, *(word.value for word in call.keywords)]
        if full not in _QUEUES or any(ast.unparse(size) not in ("0", "-1") for size in sizes):
            continue
        methods = _methods(code, call)
        puts = [method for method in methods if method.attr.startswith("put")]
        is_named = any(last_name(method.value) in names for method in methods) or not blamed.isdisjoint(methods)
        # A put that does not wait would raise, and one in the consumer's own function would wait for ever.
        waits = all(put.attr == "put" and not getattr(code.parents[put], "keywords", None) for put in puts)
        consumers = {code.scope_of(method) for method in methods if method.attr.startswith("get")}
        if not (is_named and puts and waits and consumers) or all(code.scope_of(put) in consumers for put in puts):
            continue
        rewrite = Rewrite(code)
        is_simple = called_name(call) == "SimpleQueue"
        maker = rewrite.imported("queue.Queue", call, replacing=call.func) if is_simple else rewrite.text(call.func)
        rewrite.replace(call, f"{maker}(maxsize={bound})")
        yield from rewrite.changes(f"Limit the queue at {code.place(call)} to {bound} entries", Likelihood.LIKELY, True)


def _methods(code: Code, queue: ast.Call) -> list[ast.Attribute]:
    """The puts and gets that may be this queue's. A thread is often handed it in a way that cannot be followed."""
    nodes = (call.func for call in code.calls if isinstance(call.func, ast.Attribute))
    methods = [node for node in nodes if node.attr in ("put", "put_nowait", "get", "get_nowait")]
    return [
        method
        for method in methods
        if any(origin is queue or isinstance(origin, ast.Name | ast.Attribute) for origin in code.origins(method.value))
        and not code.dotted(method.value)
        and not (method.attr == "get" and getattr(code.parents[method], "args", None))
    ]
