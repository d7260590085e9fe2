"""Keep a running total in place of a list whose entries are only added up or averaged."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import Container, How, Use, containers_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.source.syntax import called_name, last_name


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    for container in filter(_has_one_name, containers_of(case)):
        rewrite, word = Rewrite(code), last_name(container.store.target)
        suffixes = [code.unused_name(f"{word}_{suffix}").removeprefix(word) for suffix in ("sum", "count")]
        reads = {use: _read_by(code, use) for use in container.readers}
        if not all(reads.values()) or not any(use.how is How.WHOLE for use in reads):
            continue

        def names(node: ast.expr, suffixes: list[str] = suffixes) -> list[str]:
            return [ast.unparse(node) + suffix for suffix in suffixes]

        for use, read in reads.items():
            total, count = names(use.node)
            if read:
                is_operand = isinstance(code.parents[read[0]], ast.Attribute | ast.BinOp | ast.Subscript | ast.UnaryOp)
                text = read[1].format(total=total, count=count)
                rewrite.replace(read[0], f"({text})" if is_operand and " " in text else text)
        for store in container.stores:
            total, count = names(store.target)
            rewrite.replace_statement(
                store.statement, f"{total} = {total} + {rewrite.operand(store.value)}", f"{count} += 1"
            )
        for use in container.uses:
            if use.how is How.CLEARS:
                rewrite.replace_statement(code.statement_of(use.node), f"{', '.join(names(use.node))} = 0, 0")
        for start in container.starts:
            statement = code.statement_of(start)
            target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", start)
            rewrite.replace_statement(statement, f"{', '.join(names(target))} = 0, 0")
        description = f"Keep a running total in place of {container.label}"
        yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _has_one_name(container: Container) -> bool:
    """Whether it is a list that is one attribute, or one variable of one scope, and is never passed on."""
    code, target = container.code, container.store.target
    nodes = [use.node for use in container.all_uses]
    name = code.name_of(target)
    statements = [code.parents[start] for start in container.starts]
    is_assigned_alone = all(
        isinstance(one, ast.AnnAssign) or (isinstance(one, ast.Assign) and len(one.targets) == 1) for one in statements
    )
    scopes = {code.scope_of(node) for node in (*nodes, *container.starts)}
    return (
        name is not None
        and set(nodes) == set(code.loads[name])
        and len(code.bindings[name]) == len(statements)
        and is_assigned_alone
        and all(isinstance(start, ast.List) and not start.elts for start in container.starts)
        and all(store.is_append for store in container.stores)
        and (len(scopes) == 1 or all(isinstance(binding, ast.Attribute) for binding in code.bindings[name]))
    )


def _read_by(code: Code, use: Use) -> tuple[ast.expr, str] | None:
    """The expression that reads the list, and what gives the same from its `total` and `count`."""
    if use.how is How.TESTS and not isinstance(code.parents[use.node], ast.BoolOp):
        return use.node, "{count}"
    call = code.parents[use.node]
    if not isinstance(call, ast.Call) or call.args[:1] != [use.node]:
        return None
    if isinstance(call.func, ast.Name) and call.func.id in ("len", "sum") and len(call.args) == 1:
        return call, "{count}" if call.func.id == "len" else "{total}"
    if called_name(call) in ("stack", "array") and code.dotted(call.func) and _axes(call, 1) in ([], ["0"]):
        outer = code.parents[call]
        is_method = isinstance(outer, ast.Attribute)
        outer = code.parents[outer] if is_method else outer
        if not isinstance(outer, ast.Call):
            return None
        call, axes = outer, _axes(outer, 0 if is_method else 1)
    else:
        axes = _axes(call, 1) if code.dotted(call.func) else []
    forms = {"sum": "{total}", "mean": "{total} / {count}"}
    return (call, forms[called_name(call)]) if called_name(call) in forms and axes == ["0"] else None


def _axes(call: ast.Call, position: int) -> list[str]:
    """The arguments after the array. Only an axis is named here, so that any other keyword fails to match."""
    keywords = (ast.unparse(word.value if word.arg in ("axis", "dim") else word) for word in call.keywords)
    return [*map(ast.unparse, call.args[position:]), *keywords]
