"""Give each call or object a container of its own, in place of a default argument or a class's that all share."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, default_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import holder_stores, is_empty, root_of
from leakrepro.source.syntax import FUNCTIONS, last_name


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    targets = [root_of(store.target)[0] for store in holder_stores(case) if store.adds]
    inputs = code.inputs(*targets)
    for node in (node for node in code.nodes if node in inputs):
        parent = code.parents[node]
        if isinstance(node, ast.arg) and isinstance(parent, ast.arguments):
            default = default_of(parent, node)
            if default and any(map(_is_shared, code.origins(default))):
                yield from _for_each_call(code, node, default)
        elif isinstance(node, ast.Name) and isinstance(code.parents[parent], ast.ClassDef):
            for value in filter(is_empty, code.assigned(node) or []):
                yield from _for_each_object(code, node, value)


def _is_shared(default: ast.expr) -> bool:
    return is_empty(default) or isinstance(default, ast.List | ast.Dict)


def _for_each_call(code: Code, parameter: ast.arg, default: ast.expr) -> Iterator[Change]:
    rewrite, function, name = Rewrite(code), code.function_of(parameter), parameter.arg
    if function:
        first = function.body[ast.get_docstring(function) is not None]
        if is_empty(default):
            rewrite.replace(default, "None")
            rewrite.insert_before(first, f"if {name} is None:\n    {name} = {rewrite.text(default)}")
        else:
            rewrite.insert_before(first, f"{name} = {name}.copy()")
        description = f"Make a new `{name}` for each call of `{function.name}` at {code.place(function)}"
        yield from rewrite.changes(description, Likelihood.POSSIBLE, keeps_values=False)


def _for_each_object(code: Code, attribute: ast.Name, value: ast.expr) -> Iterator[Change]:
    rewrite, owner = Rewrite(code), code.class_of(attribute)
    # A line that reads it from the class wants all the objects' entries.
    owners = (getattr(load, "value", load) for load in code.loads[code.name_of(attribute)])
    if not owner or any(last_name(one) in (owner.name, "cls", "__class__", "") for one in owners):
        return
    for method in owner.body:
        if isinstance(method, FUNCTIONS) and method.name == "__init__":
            first = next(
                (one for one in method.body if not isinstance(one, ast.Expr) or "self" in ast.unparse(one)), None
            )
            line = f"self.{attribute.id} = {rewrite.text(value)}"
            rewrite.insert_before(first, line) if first else rewrite.insert_after(method.body[-1], line)
            rewrite.replace_statement(code.statement_of(attribute))
    description = (
        f"Give each `{owner.name}` its own `{attribute.id}`, in place of the class's at {code.place(attribute)}"
    )
    yield from rewrite.changes(description, Likelihood.POSSIBLE, keeps_values=False)
