"""Remove what the leaking statement does not depend on, and what an edit has left without a purpose."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from leakrepro.experiments.minimize.edits.signatures import without_unused_parameters
from leakrepro.experiments.minimize.trees.dependencies import ATTRIBUTE, GLOBAL, OWN_ATTRIBUTE, Dependencies, Key, Usage
from leakrepro.experiments.minimize.trees.editing import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    Change,
    changed,
    edited,
    has_mark,
    id_of,
    imported_names,
    mark_of,
    own_nodes,
    remove,
    root_name,
)
from leakrepro.experiments.minimize.trees.settings import setters_for

MOST_ROUNDS = 12


def with_holder_marked(tree: ast.Module, holder: str | None) -> ast.Module:
    """The leaking line may not use the attributes by which its memory is reached, but they have to stay."""
    keys = {(ATTRIBUTE, name) for name in re.findall(r"\.(\w+)", holder or "")}
    setters = (each.statement for each in Dependencies(tree).usages if each.defines & keys)
    unmarked = [each for each in setters if isinstance(each, ast.Assign) and not mark_of(each)]
    return edited(tree, {id_of(each): partial(changed, mark="holder") for each in unmarked})


def needed(tree: ast.Module, callers: Collection[int], with_methods: bool) -> set[int]:
    """The ids of the statements that the leak depends on. `callers` are those that were running when it leaked.

    `with_methods` adds calls such as `model.compile()`, which may change an object that is needed, and
    a library's settings, such as `tf.disable_eager_execution()`.
    """
    found = Dependencies(tree)
    imports = {(GLOBAL, name) for name in imported_names(tree)}
    writers: dict[Key, list[Usage]] = defaultdict(list)
    implied: dict[int, list[Usage]] = defaultdict(list)
    for usage in found.usages:
        for key in usage.defines | ((usage.updates | (usage.calls_on if with_methods else set())) - imports):
            writers[key].append(usage)
        if owner := _implied_by(usage, found):
            implied[id_of(owner.statement)].append(usage)
    waiting = [usage for usage in found.usages if mark_of(usage.statement) or id_of(usage.statement) in callers]
    if with_methods:
        waiting += [usage for usage in found.usages if _is_setting(usage, imports)]
    kept: dict[int, Usage] = {}
    while waiting:
        usage = waiting.pop()
        if (node := id_of(usage.statement)) not in kept:
            kept[node] = usage
            waiting += [*filter(None, [usage.parent]), *implied[node]]
            waiting += [writer for key in usage.uses for writer in writers[key]]
        waiting = waiting or _missing_calls(kept, found) or _missing_setters(kept, found)
    return set(kept)


def _is_setting(usage: Usage, imports: set[Key]) -> bool:
    variables = {key for key in usage.uses if key[0] != ATTRIBUTE}
    return usage.parent is None and bool(usage.calls_on) and variables <= imports


def _missing_calls(kept: dict[int, Usage], found: Dependencies) -> list[Usage]:
    """A function that is needed only for what it sets, such as `self.build()`, still has to be called."""
    functions = [usage for usage in kept.values() if isinstance(usage.statement, FUNCTIONS)]
    uncalled = {key for usage in functions for key in usage.defines if key[0] != id_of(usage.statement)}
    uncalled -= {key for usage in kept.values() for key in usage.uses}
    return [usage for usage in found.usages if usage.uses & uncalled and id_of(usage.statement) not in kept]


def _missing_setters(kept: dict[int, Usage], found: Dependencies) -> list[Usage]:
    return [usage for usage in setters_for(found, kept.values(), found) if id_of(usage.statement) not in kept]


def _implied_by(usage: Usage, found: Dependencies) -> Usage | None:
    """The statement around it that does not work without it, though no name says so."""
    statement, around = usage.statement, list(_around(usage))
    if around and isinstance(owner := around[0].statement, ast.ClassDef):
        is_field = isinstance(statement, ast.AnnAssign)
        # A library calls methods such as forward() and on_epoch_end().
        is_called = isinstance(statement, FUNCTIONS) and (statement.name.startswith("__") or bool(owner.bases))
        is_hook = is_called and not (usage.defines & found.used and _is_called_on_self(statement, found))
        return around[0] if is_field or is_hook else None
    if isinstance(statement, ast.Break):
        return next((each for each in around if isinstance(each.statement, ast.While)), None)
    is_super = isinstance(statement, ast.Expr) and root_name(statement.value) == "super"
    is_yield = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(statement))
    if is_super or is_yield or isinstance(statement, ast.Return):
        return next((each for each in around if isinstance(each.statement, FUNCTIONS)), None)
    return None


def _is_called_on_self(method: ast.stmt, found: Dependencies) -> bool:
    return isinstance(method, FUNCTIONS) and (OWN_ATTRIBUTE, method.name) in found.used


def _around(usage: Usage) -> Iterator[Usage]:
    while usage.parent:
        usage = usage.parent
        yield usage


def sliced(tree: ast.Module, callers: Collection[int], with_methods: bool) -> ast.Module:
    for _ in range(MOST_ROUNDS):
        kept = needed(tree, callers, with_methods)
        tree = _without(tree, [each for each in Dependencies(tree).usages if id_of(each.statement) not in kept])
        tree, before = without_unused_parameters(tree), tree
        if tree is before:
            break
    return tree


def resliced(before: set[int], tree: ast.Module, callers: Collection[int]) -> ast.Module:
    """Without the statements that were needed `before` an edit, and no longer are."""
    for _ in range(MOST_ROUNDS):
        tree = without_unused_parameters(tree)
        idle = before - needed(tree, callers, with_methods=False)
        gone = [each for each in Dependencies(tree).usages if id_of(each.statement) in idle]
        if not (gone := [each for each in gone if not isinstance(each.statement, IMPORTS)]):
            break
        tree = _without(tree, gone)
    return tree


def _without(tree: ast.Module, usages: list[Usage]) -> ast.Module:
    return edited(tree, {id_of(each.statement): remove for each in usages})


def settled(before: Dependencies, tree: ast.Module, callers: Collection[int], thorough: bool) -> ast.Module | None:
    """After an edit, remove the users of what it removed. None if that would take the leak too.

    If `thorough`, also remove whatever only the removed code used.
    """
    for _ in range(MOST_ROUNDS):
        now = Dependencies(tree)
        broken = list(_broken(before, now))
        if any(id_of(each.statement) in callers or has_mark(each.statement, "leak") for each in broken):
            return None
        if any(_is_orphan(each, before, now) and _defines_the_leak(each.statement) for each in now.usages):
            return None
        edit: dict[int, Change] = {id_of(each.statement): remove for each in broken}
        # A holder is often never read: it is only added to.
        leaking = [each for each in now.usages if mark_of(each.statement) == "leak" or id_of(each.statement) in callers]
        holders = {key for each in leaking for key in each.updates}
        for usage in now.usages if thorough else ():
            if not usage.defines & holders and (change := _if_orphaned(usage, before, now, callers)):
                edit.setdefault(id_of(usage.statement), change)
        simpler = edited(tree, edit) if edit else without_unused_parameters(tree) if thorough else tree
        if simpler is tree:
            break
        tree = simpler
    return tree


def _broken(before: Dependencies, now: Dependencies) -> Iterator[Usage]:
    lost = before.defined - now.defined
    methods = {key for key in lost if key[0] == ATTRIBUTE and isinstance(before.definers[key][0].statement, FUNCTIONS)}
    missing = {(OWN_ATTRIBUTE if scope == ATTRIBUTE else scope, name) for scope, name in lost}
    # A local variable that has lost its last assignment now reads as a global one.
    local_names = {name for scope, name in lost if scope > GLOBAL}
    missing |= {(GLOBAL, name) for name in local_names} - now.defined - before.used
    for usage in now.usages:
        statement = usage.statement
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        is_stranded = any(key in lost or (key[0] > GLOBAL and key not in now.defined) for key in usage.updates)
        if usage.uses & missing or is_stranded or (is_call and usage.uses & methods):
            yield usage


def _is_orphan(usage: Usage, before: Dependencies, now: Dependencies) -> bool:
    own = {key for key in usage.defines if key[0] != id_of(usage.statement)}
    return bool(own & before.used) and not own & now.used


def _defines_the_leak(statement: ast.stmt) -> bool:
    return isinstance(statement, DEFINITIONS) and has_mark(statement, "leak")


def _if_orphaned(usage: Usage, before: Dependencies, now: Dependencies, callers: Collection[int]) -> Change | None:
    statement = usage.statement
    if not _is_orphan(usage, before, now) or has_mark(statement, "leak", "holder", "start-up"):
        return None
    if isinstance(statement, ast.Assign) and id_of(statement) in callers:
        return _as_expression
    return remove if isinstance(statement, (*DEFINITIONS, ast.Assign)) else None


def _as_expression(statement: ast.Assign) -> ast.stmt:
    return changed(ast.Expr(statement.value), node_id=id_of(statement), mark=mark_of(statement))


def discarding_result(statement: ast.stmt) -> Change | None:
    """For an assignment or a `return` whose call matters, and whose value may not."""
    has_call = isinstance(statement, ast.Assign | ast.Return) and isinstance(statement.value, ast.Call)
    return _as_expression if has_call else None
