"""Go through a loader again for each pass, in place of itertools.cycle, which keeps every item of the first."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.values import may_vary
from leakrepro.record.inspection import CYCLE
from leakrepro.source.syntax import called_name

_ONE_PASS = ("iter", "map", "zip", "filter", "enumerate", "islice", "chain", "open", "as_numpy_iterator")


def changes(case: Case) -> Iterator[Change]:
    code, holder = code_of(case), case.holder
    is_named = bool(holder and holder.maker is CYCLE) or "cycle" in (case.diagnosis.holder or "")
    if holder and not is_named and holder.kind not in ("cycle", "generator", "zip", "islice", "enumerate"):
        return
    sites = {(site.file, site.line) for site in holder.maker_at} if holder else set()
    calls = [call for call in code.calls if code.dotted(call.func) == "itertools.cycle" and call.args]
    for call in [call for call in calls if code.line_of(code.statement_of(call)) in sites] or calls:
        rewrite, items = Rewrite(code), call.args[0]
        if isinstance(items, ast.Call) and called_name(items) == "iter":
            items = items.args[0]
        origins = code.origins(items)
        if all(isinstance(origin, ast.List | ast.Tuple | ast.ListComp | ast.Constant) for origin in origins):
            continue
        if not any(_is_one_pass(code, origin) for origin in origins):
            repeat = rewrite.imported("itertools.repeat", call, replacing=call.func)
            passes = f"{repeat}({rewrite.text(items)})"
            if code.has_package("torch"):
                # A DataLoader draws a random number as it starts, and cycle() starts it at once.
                passes = f"{rewrite.imported('itertools.chain', call)}([iter({rewrite.text(items)})], {passes})"
            rewrite.replace(call, f"(item for items in {passes} for item in items)")
        elif origins == [items] and not _uses_one_pass(code, items):
            count = rewrite.imported("itertools.count", call, replacing=call.func)
            rewrite.replace(call, f"(item for _ in {count}() for item in {rewrite.text(items)})")
        description = (
            f"Start `{ast.unparse(items)[:50]}` again for each pass, in place of cycle() at {code.place(call)}"
        )
        likelihood = Likelihood.LIKELY if is_named else Likelihood.POSSIBLE
        yield from rewrite.changes(description, likelihood, keeps_values=not _may_vary(code, items))


def _is_one_pass(code: Code, node: ast.expr) -> bool:
    functions = code.callees(node) if isinstance(node, ast.Call) else []
    is_generator = any(isinstance(part, ast.Yield | ast.YieldFrom) for one in functions for part in ast.walk(one))
    return (
        is_generator
        or isinstance(node, ast.GeneratorExp)
        or (isinstance(node, ast.Call) and called_name(node) in _ONE_PASS)
    )


def _uses_one_pass(code: Code, items: ast.expr) -> bool:
    """Whether making it again would find an iterator already used up."""
    names = (node for node in ast.walk(items) if isinstance(node, ast.Name | ast.Attribute))
    return any(_is_one_pass(code, origin) for name in names for origin in code.origins(name))


def _may_vary(code: Code, items: ast.expr) -> bool:
    """Whether a second pass may give other items than the first, as one that is shuffled does."""
    nodes = code.inputs(items)
    for call in [node for node in nodes if isinstance(node, ast.Call)]:
        nodes.update(*map(ast.walk, code.definitions.get(called_name(call), [])))
    loops = (node for node in nodes if isinstance(node, ast.While) and ast.unparse(node.test) == "True")
    if any(_never_ends(loop) for loop in loops):
        return False  # There is no second pass.
    words = (node for node in nodes if isinstance(node, ast.keyword) and ast.unparse(node.value) != "False")
    return any(word.arg in ("shuffle", "sampler", "batch_sampler") for word in words) or may_vary(nodes)


def _never_ends(loop: ast.While) -> bool:
    nodes = list(ast.walk(loop))
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    return yields and not any(isinstance(node, ast.Break | ast.Return) for node in nodes)
