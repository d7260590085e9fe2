"""Remove what the leaking statement does not depend on, and what an edit has left without a purpose."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from leakrepro.experiments.minimize.edits.signatures import without_unused_parameters
from leakrepro.experiments.minimize.trees.dependencies import ATTRIBUTE, GLOBAL, OWN_ATTRIBUTE, Dependencies, Key, Usage
from leakrepro.experiments.minimize.trees.editing import Change, changed, edited, has_mark, id_of, mark_of, remove
from leakrepro.experiments.minimize.trees.settings import setters_for
from leakrepro.source.scopes import imported_names
from leakrepro.source.syntax import DEFINITIONS, FUNCTIONS, IMPORTS, own_nodes, root_name

MOST_ROUNDS = 12  # Removing one thing can leave another unused, so removals are repeated.


def with_holder_marked(tree: ast.Module, holder: str | None) -> ast.Module:
    """The leaking line may not use the attributes by which its memory is reached, but they have to stay."""
    keys = {(ATTRIBUTE, name) for name in re.findall(r"\.(\w+)", holder or "")}
    edit: dict[int, Change] = {}
    for usage in Dependencies(tree).usages:
        if usage.defines & keys and isinstance(usage.statement, ast.Assign) and not mark_of(usage.statement):
            edit[usage.id] = partial(changed, mark="holder")
    return edited(tree, edit)


def needed(tree: ast.Module, callers: Collection[int], with_methods: bool) -> set[int]:
    """The ids of the statements that the leak depends on. `callers` are those that were running when it leaked.

    `with_methods` adds calls such as `model.compile()`, which may change an object that is needed, and
    a library's settings, such as `tf.disable_eager_execution()`.
    """
    script = Dependencies(tree)
    imports = {(GLOBAL, name) for name in imported_names(tree)}
    writers: dict[Key, list[Usage]] = defaultdict(list)
    implied: dict[int, list[Usage]] = defaultdict(list)
    for usage in script.usages:
        changes = usage.updates | usage.calls_on if with_methods else usage.updates
        for key in usage.defines | (changes - imports):
            writers[key].append(usage)
        if owner := _implied_by(usage, script):
            implied[owner.id].append(usage)
    waiting = [usage for usage in script.usages if mark_of(usage.statement) or usage.id in callers]
    if with_methods:
        waiting += [usage for usage in script.usages if _is_setting(usage, imports)]
    kept: dict[int, Usage] = {}
    while waiting:
        usage = waiting.pop()
        if usage.id not in kept:
            kept[usage.id] = usage
            if usage.parent:
                waiting.append(usage.parent)
            waiting += implied[usage.id]
            waiting += [writer for key in usage.uses for writer in writers[key]]
        waiting = waiting or _missing_calls(kept, script) or _missing_setters(kept, script)
    return set(kept)


def _is_setting(usage: Usage, imports: set[Key]) -> bool:
    """Whether it is a top-level call on a library that reads none of the script's variables."""
    variables = {key for key in usage.uses if key[0] != ATTRIBUTE}
    return usage.parent is None and bool(usage.calls_on) and variables <= imports


def _missing_calls(kept: dict[int, Usage], script: Dependencies) -> list[Usage]:
    """A function that is needed only for what it sets, such as `self.build()`, still has to be called."""
    functions = [usage for usage in kept.values() if isinstance(usage.statement, FUNCTIONS)]
    uncalled = {key for usage in functions for key in usage.defines_outside}
    uncalled -= {key for usage in kept.values() for key in usage.uses}
    return [usage for usage in script.usages if usage.uses & uncalled and usage.id not in kept]


def _missing_setters(kept: dict[int, Usage], script: Dependencies) -> list[Usage]:
    return [usage for usage in setters_for(script, kept.values(), script) if usage.id not in kept]


def _implied_by(usage: Usage, script: Dependencies) -> Usage | None:
    """The statement around this one that does not work without it, though no name says so."""
    statement, parent = usage.statement, usage.parent
    if parent and isinstance(parent.statement, ast.ClassDef):
        is_field = isinstance(statement, ast.AnnAssign)
        return parent if is_field or _is_hook(usage, parent.statement, script) else None
    if isinstance(statement, ast.Break):
        return usage.enclosing(ast.While)
    is_super = isinstance(statement, ast.Expr) and root_name(statement.value) == "super"
    is_yield = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(statement))
    if is_super or is_yield or isinstance(statement, ast.Return):
        return usage.enclosing(*FUNCTIONS)
    return None


def _is_hook(usage: Usage, owner: ast.ClassDef, script: Dependencies) -> bool:
    """Whether it is a method that only Python or a library may call, such as forward() or on_epoch_end()."""
    method = usage.statement
    if not isinstance(method, FUNCTIONS) or not (method.name.startswith("__") or owner.bases):
        return False
    is_called_on_self = bool(usage.defines & script.used) and (OWN_ATTRIBUTE, method.name) in script.used
    return not is_called_on_self


def sliced(tree: ast.Module, callers: Collection[int], with_methods: bool) -> ast.Module:
    """The tree with only the statements that are `needed`."""
    for _ in range(MOST_ROUNDS):
        kept = needed(tree, callers, with_methods)
        tree = _without(tree, [usage for usage in Dependencies(tree).usages if usage.id not in kept])
        tree, before = without_unused_parameters(tree), tree
        if tree is before:
            break
    return tree


def resliced(before: set[int], tree: ast.Module, callers: Collection[int]) -> ast.Module:
    """The tree without the statements that were needed `before` an edit, and no longer are."""
    for _ in range(MOST_ROUNDS):
        tree = without_unused_parameters(tree)
        idle = before - needed(tree, callers, with_methods=False)
        usages = Dependencies(tree).usages
        gone = [usage for usage in usages if usage.id in idle and not isinstance(usage.statement, IMPORTS)]
        if not gone:
            break
        tree = _without(tree, gone)
    return tree


def _without(tree: ast.Module, usages: list[Usage]) -> ast.Module:
    return edited(tree, {usage.id: remove for usage in usages})


def settled(before: Dependencies, tree: ast.Module, callers: Collection[int], thorough: bool) -> ast.Module | None:
    """After an edit, remove the users of what it removed. None if that would take the leak too.

    If `thorough`, also remove whatever only the removed code used.
    """
    for _ in range(MOST_ROUNDS):
        now = Dependencies(tree)
        broken = list(_broken(before, now))
        if any(usage.id in callers or has_mark(usage.statement, "leak") for usage in broken):
            return None
        if any(_is_orphan(usage, before, now) and _defines_the_leak(usage.statement) for usage in now.usages):
            return None
        edit: dict[int, Change] = {usage.id: remove for usage in broken}
        if thorough:
            edit = _orphans_removed(before, now, callers) | edit
        if edit:
            tree = edited(tree, edit)
        elif thorough and (simpler := without_unused_parameters(tree)) is not tree:
            tree = simpler
        else:
            break
    return tree


def _orphans_removed(before: Dependencies, now: Dependencies, callers: Collection[int]) -> dict[int, Change]:
    # A holder is often never read, only added to. It has to stay all the same.
    leaking = [usage for usage in now.usages if mark_of(usage.statement) == "leak" or usage.id in callers]
    holders = {key for usage in leaking for key in usage.updates}
    edit: dict[int, Change] = {}
    for usage in now.usages:
        if not usage.defines & holders and (change := _if_orphaned(usage, before, now, callers)):
            edit.setdefault(usage.id, change)
    return edit


def _broken(before: Dependencies, now: Dependencies) -> Iterator[Usage]:
    """The statements that use something whose last definition an edit has removed."""
    lost = before.defined - now.defined
    methods = {key for key in lost if key[0] == ATTRIBUTE and isinstance(before.definers[key][0].statement, FUNCTIONS)}
    missing = {(OWN_ATTRIBUTE if scope == ATTRIBUTE else scope, name) for scope, name in lost}
    # A local variable that has lost its last assignment now reads as a global one.
    lost_locals = {name for scope, name in lost if scope > GLOBAL}
    missing |= {(GLOBAL, name) for name in lost_locals} - now.defined - before.used
    for usage in now.usages:
        statement = usage.statement
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        is_stranded = any(key in lost or (key[0] > GLOBAL and key not in now.defined) for key in usage.updates)
        if usage.uses & missing or is_stranded or (is_call and usage.uses & methods):
            yield usage


def _is_orphan(usage: Usage, before: Dependencies, now: Dependencies) -> bool:
    """Whether what the statement defines was used before the edit, and is not used now."""
    defined = usage.defines_outside
    return bool(defined & before.used) and not defined & now.used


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
    """The change that keeps only the call of an assignment or a `return`, since its value may not matter."""
    has_call = isinstance(statement, ast.Assign | ast.Return) and isinstance(statement.value, ast.Call)
    return _as_expression if has_call else None
