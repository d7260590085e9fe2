"""What is known of the library that keeps the memory: from keepers.toml, and from reading its source."""

import json
from collections.abc import Iterator
from importlib import resources

import libcst as cst
import msgspec

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.passes import Spot, own_calls, suspect_calls
from leakrepro.experiments.fix.sites.spelling import dotted, imports, last_name, qualified, receiver
from leakrepro.messages.advice import Keeper, keepers

_FRAMEWORKS = ("jax", "numpy", "tensorflow", "torch")
_MOST_CLASSES = 8  # of those on a holder's path, from each end


class Method(msgspec.Struct):
    parameters: dict[str, str | None]  # the default of each as text, or None if it has to be given
    empties: list[str]
    returns: bool

    @property
    def required(self) -> list[str]:
        return [name for name, default in self.parameters.items() if default is None]


class Description(msgspec.Struct):
    """A class, a module, an object, or a function with the class that it returns."""

    parameters: dict[str, str | None]
    methods: dict[str, Method]


def known_keepers(case: Case) -> list[Keeper]:
    """The entries of keepers.toml that the diagnosis gave as advice, or that are on its holder's path."""
    path = case.holder.keepers if case.holder else []

    def is_on_path(keeper: Keeper) -> bool:
        own = [name for name in path if name.partition(".")[0] in keeper.packages]
        return any(f".{known}." in f"{name}." for name in own for known in keeper.classes)

    return [keeper for keeper in keepers() if keeper.advice in (case.diagnosis.fix or "") or is_on_path(keeper)]


def uses(case: Case, package: str) -> bool:
    """Whether the user's own code imports the package."""
    return any(
        name.partition(".")[0] == package for source in case.sources.values() for name in imports(source).values()
    )


def assignments(case: Case, name: str) -> Iterator[tuple[Source, cst.BaseExpression]]:
    """The values that any variable or attribute of that name is given."""
    for source in case.sources.values():
        for node in source.find((cst.Assign, cst.AnnAssign, cst.WithItem)):
            if isinstance(node, cst.WithItem):
                if node.asname and last_name(node.asname.name) == name:
                    yield source, node.item
            elif isinstance(node, cst.Assign | cst.AnnAssign) and node.value:
                target = node.targets[0].target if isinstance(node, cst.Assign) else node.target
                if last_name(target) == name:
                    yield source, node.value


def makers(case: Case, subject: cst.CSTNode | None) -> list[tuple[Source, cst.Call]]:
    """The calls of a library that make the object which an expression names."""
    found = []
    for source, value in assignments(case, last_name(subject) or "?"):
        # In `Metric().to(device)`, the first call makes the object.
        while isinstance(value, cst.Call) and not dotted(value.func):
            value = receiver(value) or value.func
        if isinstance(value, cst.Call) and qualified(source, value.func):
            found.append((source, value))
    return found


def related_calls(case: Case) -> list[tuple[Source, cst.Call]]:
    """The calls on the blamed lines, and those that make the objects which they use or which have the holder."""
    found = suspect_calls(case)
    for _, call in list(found):
        found += makers(case, receiver(call) or call.func)
    if created := case.statement_at(case.diagnosis.created_file, case.diagnosis.created_line):
        found += [(created[0], call) for call in own_calls(Spot(*created))]
    return list(dict.fromkeys(found))


def classes_on_path(case: Case) -> list[str]:
    """The libraries' classes and modules between the user's variable and the holder, the innermost first."""
    holder = case.holder
    found = [case.diagnosis.holder_class or ""]
    for name in holder.keepers if holder else []:
        owner, _, last = name.rpartition(".")
        found.append(name if last.lstrip("_")[:1].isupper() else owner)
    names = [name for name in dict.fromkeys(found) if name]
    return list(dict.fromkeys(names[:_MOST_CLASSES] + names[-_MOST_CLASSES:]))


def described(case: Case) -> dict[str, Description]:
    """Everything of a library's that a kind may ask about, by its full name. It takes one run for them all."""
    names = classes_on_path(case)
    for source, call in related_calls(case):
        name = qualified(source, call.func)
        # A framework takes seconds to import, and its plain functions have nothing to offer.
        if name.partition(".")[0] not in _FRAMEWORKS or not last_name(call.func).islower():
            names += [name, qualified(source, receiver(call)) if last_name(call.func)[:1].islower() else ""]
    # Importing one of the user's own modules would run it.
    own = {part for path in case.sources for part in (path.stem, path.parent.name)} | {"", "__main__"}
    names = [name for name in dict.fromkeys(names) if name.partition(".")[0] not in own]
    if not names:
        return {}
    reader = resources.files(__package__).joinpath("method_reader.py").read_text(encoding="utf-8")
    printed = case.ask(f"{reader}\nimport json\nprint('\\n' + json.dumps(describe({json.dumps(names)})))")
    try:
        # A library may print as it is imported.
        return msgspec.json.decode(printed.strip().rpartition("\n")[2], type=dict[str, Description])
    except msgspec.DecodeError:
        return {}


def classes_behind(case: Case, source: Source, call: cst.Call) -> list[Description]:
    """The descriptions that may be of the object whose method is called, or that is called itself."""
    subject, method = receiver(call), last_name(call.func)
    made = makers(case, call.func)
    if made or subject is None:
        subject, method = call.func, "__call__"
    names = [qualified(source, subject), *(qualified(other, maker.func) for other, maker in makers(case, subject))]
    found = described(case)
    on_path = [name for name in classes_on_path(case) if name in found and method in found[name].methods]
    return [found[name] for name in dict.fromkeys(names + on_path) if name in found]


def has_imported(case: Case, package: str) -> bool:
    """Whether the run imported the package, itself or through a library."""
    return uses(case, package) or package in case.record.imported
