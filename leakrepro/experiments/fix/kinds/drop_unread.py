"""Stop adding to a container whose entries no line reads."""

import ast
from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.reads import Container, How, containers_of, is_reflected
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.stores import ANY, Store, Way, holder_stores, name_of
from leakrepro.experiments.fix.flow.values import effects_of, is_task, parts_of


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    # A change that keeps the values, such as a copy of a view, is a smaller surprise where there is one.
    is_plain = case.diagnosis.cause in (causes.RETAINED_ARRAYS.name, causes.PYTHON_OBJECTS.name)
    likelihood = Likelihood.LIKELY if is_plain else Likelihood.POSSIBLE
    rewrite, labels = Rewrite(code), []
    for container in containers_of(case):
        is_large = is_plain or any(parts_of(code, store) for store in container.stores)
        if is_large and not container.uses_under() and _drop(rewrite, container):
            labels.append(container.label)
    yield from rewrite.changes(f"Stop keeping what nothing reads in {' and '.join(labels)}", likelihood, True)

    # An array that is joined onto itself, or a total, may be read by nothing but that.
    stores = [store for store in holder_stores(case) if not store.adds]
    if stores and _feeds_only_itself(code, stores):
        rewrite = Rewrite(code)
        for store in stores:
            _remove(rewrite, code, store)
        description = f"Stop adding to {listed(code, [store.target for store in stores])}, which nothing reads"
        yield from rewrite.changes(description, likelihood, keeps_values=True)


def _drop(rewrite: Rewrite, container: Container) -> bool:
    code, stores = container.code, container.stores
    if any(is_task(code, store.value) for store in stores):
        return False
    # Adding to a part of a dict can make that part, and then the dict's keys depend on it.
    outer = (use for use in container.all_uses if len(use.steps) < len(container.steps))
    has_keys_read = ANY in container.steps and any(use.how not in (How.PICKS, How.ADDS, How.CLEARS) for use in outer)
    if not container.readers and not has_keys_read:
        for store in stores:
            _remove(rewrite, code, store)
        return True
    # Only the length or the keys are read, so each entry stays, with nothing in it.
    is_set = any(isinstance(start, ast.Call) and "set" in ast.unparse(start) for start in container.starts)
    if is_set or any(store.way is Way.EXTENDS or effects_of(code, store.value) for store in stores):
        return False
    if not all(map(_is_alone, stores)):
        return False
    for store in stores:
        rewrite.replace(store.value, "None")
    return True


def _is_alone(store: Store) -> bool:
    """Whether the statement assigns nothing else."""
    targets = getattr(store.statement, "targets", [store.target])
    return len(targets) == 1 and not isinstance(targets[0], ast.Tuple | ast.List)


def _remove(rewrite: Rewrite, code: Code, store: Store) -> None:
    if _is_alone(store):
        parts = [part for part in (store.value, store.target, store.key) if part]
        effects = [effect for part in parts for effect in effects_of(code, part) if not _makes_part(effect, store)]
        rewrite.replace_statement(store.statement, *map(rewrite.operand, effects))


def _makes_part(effect: ast.expr, store: Store) -> bool:
    return effect is store.target and isinstance(effect, ast.Call) and ".setdefault" in ast.unparse(effect.func)


def _feeds_only_itself(code: Code, stores: list[Store]) -> bool:
    name = name_of(code, stores[0])
    own = {store.statement for store in stores}
    loads, bindings = code.loads[name], code.bindings[name]
    if not loads or not all(code.statement_of(load) in own for load in loads):
        return False
    # A library reads a module's buffers, and a caller what it passed in.
    owners = (code.class_of(binding) for binding in bindings if isinstance(binding, ast.Attribute))
    is_shared = any(isinstance(binding, ast.arg) for binding in bindings) or any(not one or one.bases for one in owners)
    starts = [origin for binding in bindings for origin in code.assigned(binding) or []]
    is_alias = any(isinstance(start, ast.Name | ast.Attribute | ast.Subscript) for start in starts)
    in_effects = any(
        load in ast.walk(effect) for one in stores for effect in effects_of(code, one.value) for load in loads
    )
    return not (is_shared or is_alias or in_effects or any(is_reflected(code, binding) for binding in bindings))
