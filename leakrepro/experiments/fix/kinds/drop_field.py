"""Leave out of each entry the large fields that no line reads from the container."""

import ast
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of, is_stored
from leakrepro.experiments.fix.flow.reads import Container, How, containers_of, may_match, uses_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.scalars import large_fields
from leakrepro.experiments.fix.flow.stores import Store, Way
from leakrepro.experiments.fix.flow.values import effects_of, fields_of
from leakrepro.source.syntax import called_name, last_name


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    for container in containers_of(case):
        if not container.uses_under() and not container.readers:
            continue  # The whole of it can go.
        rewrite, dropped = Rewrite(code), []
        for store in container.stores:
            fields = [field for field in large_fields(case, code, store) if not container.uses_under(field)]
            if fields and store.way is not Way.EXTENDS and _drop(case, rewrite, container, store, fields):
                dropped += fields
        names = " and ".join(f"position {one}" if one.isdecimal() else f"`{one}`" for one in dict.fromkeys(dropped))
        description = f"Leave {names}, which nothing reads, out of the entries of {container.label}"
        yield from rewrite.changes(description, Likelihood.LIKELY, keeps_values=True)


def _drop(case: Case, rewrite: Rewrite, container: Container, store: Store, fields: list[str]) -> bool:
    code, entry = container.code, store.value
    origins = code.origins(entry)
    values = [value for origin in origins for key, value in fields_of(code, origin) if key in fields]
    is_sized = any(
        use.how is not How.PICKS for use in container.uses_under() if len(use.steps) == len(container.steps) + 1
    )
    is_spelled_out = len(values) == len(fields) * len(origins) and not any(effects_of(code, one) for one in values)
    if is_spelled_out and all(_is_only_stored(code, origin, store, fields) for origin in origins):
        for value in values:
            parent = code.parents[value]
            if (isinstance(parent, ast.Dict) or called_name(code.parents[parent]) == "dict") and not is_sized:
                rewrite.remove_field(value)
            else:
                rewrite.replace(value, "None")
        return True
    if not isinstance(entry, ast.Name | ast.Call):
        return False
    # The entry is in use with those fields, so the container gets a copy without them. Nothing may change it later.
    uses = (use for origin in origins for use in uses_of(code, origin))
    is_changed = any(use.how is How.ADDS or is_stored(code.parents[use.node]) for use in uses if not use.steps)
    copy = _copy_without(case, rewrite, code, entry, fields)
    if copy and not is_sized and not (is_changed and _is_named_later(code, store)):
        rewrite.replace(entry, copy)
        return True
    return _empty_afterwards(rewrite, code, store, fields)


def _is_only_stored(code: Code, origin: ast.expr, store: Store, fields: list[str]) -> bool:
    """Whether nothing reads those fields of the new entry on its way to the container."""
    if any(function.name == "__init__" and len(_calls_in(function)) > 0 for function in _makers(code, origin)):
        return False
    for owner in code.definitions.get(called_name(origin), []):
        if "__post_init__" in (getattr(part, "name", "") for part in owner.body):
            return False
    uses = [use for use in uses_of(code, origin) if use.node is not store.value]
    is_read = any(may_match(use.steps, (field,)) for use in uses if use.steps for field in fields)
    return not is_read and all(use.how is How.PICKS or use.steps for use in uses)


def _makers(code: Code, origin: ast.expr) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    return code.callees(origin) if isinstance(origin, ast.Call) else []


def _calls_in(function: ast.AST) -> list[ast.AST]:
    """What a constructor does with its arguments, besides keeping them."""
    return [node for node in ast.walk(function) if isinstance(node, ast.Call | ast.BinOp | ast.Subscript)]


def _is_named_later(code: Code, store: Store) -> bool:
    readers = (load for binding in code.reaching(store.value) for load in code.readers(binding))
    return any(load.lineno > (store.statement.end_lineno or 0) for load in readers)


def _copy_without(case: Case, rewrite: Rewrite, code: Code, entry: ast.expr, fields: list[str]) -> str | None:
    origins, text = code.origins(entry), rewrite.operand(entry)
    kind = case.holder.entry_kind if case.holder else ""
    if kind == "dict" or all(isinstance(one, ast.Dict) or called_name(one) == "dict" for one in origins):
        quoted = [f'"{field}"' for field in fields if field.replace("/", "_").isidentifier()]
        test = f"!= {quoted[0]}" if len(quoted) == 1 else f"not in ({', '.join(quoted)})"
        return f"{{k: v for k, v in {text}.items() if k {test}}}" if len(quoted) == len(fields) else None
    lengths = {len(origin.elts) if isinstance(origin, ast.Tuple) else 0 for origin in origins}
    if len(lengths) == 1 and (length := lengths.pop()):
        last = [str(number) for number in range(length - len(fields), length)]
        if sorted(fields) == last:
            return f"(*{text}[:{length - len(fields)}], {', '.join(['None'] * len(fields))})"
        parts = ("None" if str(number) in fields else f"{text}[{number}]" for number in range(length))
        return f"({', '.join(parts)})" if isinstance(entry, ast.Name) else None
    emptied = ", ".join(f"{field}=None" for field in fields)
    for owner in code.definitions.get(kind or called_name(origins[0]), [None]):
        if not all(field.isidentifier() for field in fields):
            break
        if not isinstance(owner, ast.ClassDef):
            is_named = isinstance(origins[0], ast.Call) and "namedtuple" in map(
                called_name, code.origins(origins[0].func)
            )
            return f"{text}._replace({emptied})" if is_named else None
        if "NamedTuple" in map(last_name, owner.bases):
            return f"{text}._replace({emptied})"
        has_check = "__post_init__" in (getattr(part, "name", "") for part in owner.body)
        if "dataclass" in map(called_name, owner.decorator_list) and not has_check:
            return f"{rewrite.imported('dataclasses.replace', entry)}({text}, {emptied})"
    return None


def _empty_afterwards(rewrite: Rewrite, code: Code, store: Store, fields: list[str]) -> bool:
    """Empty the fields of a new object of the user's, once the block that made it has done with it."""
    origins, block = code.origins(store.value), code.block_of(store.statement)
    bindings = code.reaching(store.value)
    if not (isinstance(store.value, ast.Name) and len(bindings) == 1 and code.statement_of(bindings[0]) in block):
        return False
    if not all(isinstance(one, ast.Call) and _makers(code, one) for one in origins):
        return False
    uses = (use for origin in origins for use in uses_of(code, origin) if use.node is not store.value)
    loads = code.readers(bindings[0])
    using = [statement for statement in block if any(code.is_inside(load, statement) for load in loads)]
    is_contained = all(
        isinstance(code.parents[load], ast.Attribute) and any(code.is_inside(load, one) for one in using)
        for load in loads
        if load is not store.value
    )
    is_shared = any(use.how is How.WHOLE and not use.steps for use in uses)
    is_direct = code.assigned(bindings[0]) == origins
    if not is_contained or is_shared or isinstance(using[-1], ast.Return) or not all(map(str.isidentifier, fields)):
        return False
    if not is_direct and any(code.scope_of(one) is code.scope_of(store.value) for one in origins):
        return False
    rewrite.insert_after(using[-1], *(f"{store.value.id}.{field} = None" for field in fields))
    return True
