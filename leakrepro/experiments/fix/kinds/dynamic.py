"""Stop a compiled function from being compiled again for each value or shape of an argument."""

import ast
import json
import re
from collections.abc import Iterator

import libcst as cst
from packaging.version import Version

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.compiling import (
    COMPILED_AGAIN,
    Compiled,
    calls_of,
    compiled_functions,
    definition_of,
    is_blamed,
    seen_arguments,
)
from leakrepro.experiments.fix.sites.draft import Draft, with_argument, without_argument
from leakrepro.experiments.fix.sites.moving import ways_out
from leakrepro.experiments.fix.sites.passes import Spot, all_calls
from leakrepro.experiments.fix.sites.spelling import argument, dotted, last_name, parameters, qualified, reads

Function = cst.FunctionDef | cst.Lambda
_NUMBERS = re.compile(r"[-+\d.e, \[\]()]*\d[-+\d.e, \[\]()]*")
_ARRAY = re.compile(r"([a-z]+\d*)\[([\d, ]*)\]")


def changes(case: Case) -> Iterator[Change]:
    if case.diagnosis.cause not in COMPILED_AGAIN:
        return
    found = list(compiled_functions(case))
    for compiled in [one for one in found if is_blamed(case, one)] or found:
        function = definition_of(case, compiled)
        # A function that is made anew in each pass is compiled again whatever its arguments are.
        if ways_out(case, Spot(compiled.source, compiled.decorated or compiled.wrapper)):
            continue
        if compiled.framework == "jax" and function:
            yield from _not_static(case, compiled, function)
        elif compiled.framework == "tensorflow":
            yield from _tensors_for_numbers(case, compiled, function)
            yield from _any_shape(case, compiled, function)
        elif (
            compiled.framework == "torch"
            and last_name(getattr(compiled.wrapper, "func", compiled.wrapper)) == "compile"
        ):
            yield from _with_option(compiled, "dynamic", "True", Likelihood.LAST_RESORT)


def _seen(case: Case, function: Function | None) -> dict[str, list[str]]:
    return seen_arguments(case, function.name.value if isinstance(function, cst.FunctionDef) else "<lambda>")


def _given(case: Case, compiled: Compiled, function: Function, name: str) -> list[tuple[Source, cst.BaseExpression]]:
    """What the calls pass for a parameter."""
    names = [one for one in parameters(function) if one != "self"]
    position = names.index(name) if name in names else None
    given = ((source, argument(call, name, position)) for source, call in calls_of(case, compiled))
    return [(source, one.value) for source, one in given if one]


def _changes(case: Case, compiled: Compiled, function: Function, name: str) -> bool:
    """Whether a parameter was seen to get several values. If one trace at most was seen, the source decides."""
    seen = _seen(case, function)
    if any(len(values) > 1 for values in seen.values()):
        return len(seen.get(name, [])) > 1
    for source, value in _given(case, compiled, function, name):
        ways = ways_out(case, Spot(source, value))
        if ways and (reads(source, value) & ways[0].changing or any(source.find((cst.Call, cst.Attribute), value))):
            return True
    return False


def _steers(source: Source, function: Function, name: str) -> bool:
    """Whether Python itself needs the parameter's value while the function is traced."""
    tests = [node.test for node in source.find((cst.If, cst.IfExp, cst.While), function)]  # type: ignore[attr-defined]
    counts = [call for call in source.find(cst.Call, function) if dotted(call.func) in ("range", "int", "float", name)]
    return name == "self" or any(name in reads(source, node) for node in (*tests, *counts))


def _not_static(case: Case, compiled: Compiled, function: Function) -> Iterator[Change]:
    source, wrapper = compiled.source, compiled.wrapper
    if not isinstance(wrapper, cst.Call):
        return
    names = [name for name in parameters(function) if compiled.decorated or name != "self"]
    new, freed = wrapper, []
    for keyword in ("static_argnums", "static_argnames"):
        given = argument(new, keyword)
        if given is None:
            continue
        is_list = isinstance(given.value, cst.Tuple | cst.List)
        items = [one.value for one in given.value.elements] if isinstance(given.value, cst.Tuple | cst.List) else []
        kept = []
        for item in items if is_list else [given.value]:
            name = _parameter(source, item, names)
            if name and _changes(case, compiled, function, name) and not _steers(source, function, name):
                freed.append(name)
            else:
                kept.append(source.code(item))
        if not kept:
            new = without_argument(new, given)
        elif len(kept) < len(items):
            listed = ", ".join(kept)
            is_tuple = isinstance(given.value, cst.Tuple)
            new = with_argument(
                new, keyword, f"({listed}{',' if len(kept) == 1 else ''})" if is_tuple else f"[{listed}]"
            )
    if freed:
        plain: cst.BaseExpression = new
        if compiled.decorated and len(new.args) == (last_name(new.func) == "partial"):
            plain = new.args[0].value if new.args else new.func
        draft = Draft()
        draft.update(source, wrapper, lambda _: plain)
        if any(_attributes_of(source, function, name) for name in freed):
            _register_dataclasses(case, draft)
        description = f"Make {', '.join(f'`{name}`' for name in freed)} not static at {source.place(wrapper)}"
        yield draft.change(description, Likelihood.LIKELY, True)


def _attributes_of(source: Source, function: Function, name: str) -> set[str]:
    return {node.attr.value for node in source.find(cst.Attribute, function) if dotted(node.value) == name}


def _register_dataclasses(case: Case, draft: Draft) -> None:
    """JAX cannot trace a plain dataclass. Once it is a pytree, the fields that `replace` changes can be traced."""
    calls = (call for source, call in all_calls(case) if qualified(source, call.func) == "dataclasses.replace")
    replaced = {dotted(given.keyword) for call in calls for given in call.args if given.keyword}
    for source in case.sources.values():
        for made in source.find(cst.ClassDef):
            decorators = (getattr(one.decorator, "func", one.decorator) for one in made.decorators)
            if [qualified(source, name) for name in decorators] != ["dataclasses.dataclass"]:
                continue
            lines = (line for line in made.body.body if isinstance(line, cst.SimpleStatementLine))
            fields = [dotted(one.target) for line in lines for one in line.body if isinstance(one, cst.AnnAssign)]
            if data := [name for name in fields if name in replaced]:
                register = draft.spell(source, "jax", "tree_util.register_dataclass")
                lists = (json.dumps(names) for names in (data, [name for name in fields if name not in data]))
                line = source.statement(
                    "{}({}, data_fields={}, meta_fields={})".format(register, made.name.value, *lists)
                )
                draft.after(source, made, line.with_changes(leading_lines=[cst.EmptyLine(indent=False)] * 2))


def _parameter(source: Source, item: cst.BaseExpression, names: list[str]) -> str | None:
    try:
        value = ast.literal_eval(source.code(item))
        return value if isinstance(value, str) else names[value]
    except (ValueError, IndexError, TypeError):
        return None


def _tensors_for_numbers(case: Case, compiled: Compiled, function: Function | None) -> Iterator[Change]:
    if function is None:
        return
    seen = _seen(case, function)
    numbers = [name for name, values in seen.items() if all(map(_NUMBERS.fullmatch, values))]
    if not seen:
        numbers = [name for name in parameters(function) if _is_arithmetic(case, compiled, function, name)]
    numbers = [name for name in numbers if _changes(case, compiled, function, name)]
    whole = {name for name in numbers if not any(re.search(r"[.e]", value) for value in seen.get(name, []))}
    # TensorFlow does not mix whole numbers with floats as Python does, and a summary's step must have 64 bits.
    dtypes = ["", "float32", "int64"] if whole else [""]
    if any(_meets_floats(compiled.source, function, name) for name in whole):
        dtypes = ["float32", "", "int64"]
    for dtype, likelihood in zip(dtypes, Likelihood, strict=False) if numbers else []:
        draft = Draft()
        for name in numbers:
            for source, value in _given(case, compiled, function, name):
                typed = f", dtype={draft.spell(source, 'tensorflow', dtype)}" if dtype and name in whole else ""
                draft.replace(
                    source, value, f"{draft.spell(source, 'tensorflow', 'constant')}({source.code(value)}{typed})"
                )
        listed = ", ".join(f"`{name}`" for name in numbers)
        yield draft.change(
            f"Pass {listed} to {compiled.name}() as a tensor{f' of {dtype}' if dtype else ''}", likelihood, True
        )


def _is_arithmetic(case: Case, compiled: Compiled, function: Function, name: str) -> bool:
    """Whether the calls pass a `range` loop's counter, or a variable or a sum that is computed from it."""
    for source, value in _given(case, compiled, function, name):
        loops = [
            loop for loop in source.around(value, cst.For) if last_name(getattr(loop.iter, "func", None)) == "range"
        ]
        numbers = {dotted(loop.target) for loop in loops}
        for line in source.find(cst.Assign, loops[-1]) if loops else []:
            if reads(source, line.value) & numbers and not any(source.find((cst.Call, cst.Subscript), line.value)):
                numbers.add(dotted(line.targets[0].target))
        if reads(source, value) & numbers and not any(source.find((cst.Call, cst.Subscript), value)):
            return True
    return False


def _meets_floats(source: Source, function: Function, name: str) -> bool:
    sums = (node for node in source.find(cst.BinaryOperation, function) if name in reads(source, node))
    return any(not isinstance(node.operator, cst.Modulo | cst.FloorDivide) for node in sums)


def _any_shape(case: Case, compiled: Compiled, function: Function | None) -> Iterator[Change]:
    seen = _seen(case, function)
    arrays = {name: [_ARRAY.fullmatch(value) for value in values] for name, values in seen.items()}
    is_seen = any(len(values) > 1 and all(values) for values in arrays.values())
    if not is_seen and any(len(values) > 1 and all(map(_NUMBERS.fullmatch, values)) for values in seen.values()):
        return
    release = next(
        (version for name, version in case.record.packages.items() if re.fullmatch(r"tensorflow(.[cg]pu)?", name)), "3"
    )
    option = "reduce_retracing" if Version(release) >= Version("2.9") else "experimental_relax_shapes"
    yield from _with_option(compiled, option, "True", Likelihood.LIKELY if is_seen else Likelihood.POSSIBLE)


def _with_option(compiled: Compiled, keyword: str, value: str, likelihood: Likelihood) -> Iterator[Change]:
    source, wrapper = compiled.source, compiled.wrapper
    call = wrapper if isinstance(wrapper, cst.Call) else cst.Call(wrapper)
    old = argument(call, keyword)
    if old is None or dotted(old.value) == "False":
        draft = Draft()
        draft.update(source, wrapper, lambda _: with_argument(call, keyword, value))
        yield draft.change(f"Pass {keyword}={value} at {source.place(wrapper)}", likelihood, True)
