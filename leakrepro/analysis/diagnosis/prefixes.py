"""Growth that snapshots report under changing paths, summed under the prefix that those paths share."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from leakrepro.record.inspection import Contents, Holder

# An attribute, a key or a position. A key in quotes can have dots and brackets in it.
_STEP = re.compile(r"""\['(?:[^'\\]|\\.)*'\]|\["(?:[^"\\]|\\.)*"\]|\[[^\]]*\]|\.?[^.\[]+""")
_UNNAMED_GENERATOR = re.compile(r"<(\w+)>\.<locals>\.(.+)")

Variable = tuple[str, str | None, str]  # its file, its function and its name


def steps_of(path: str) -> list[str]:
    return _STEP.findall(path)


def variable_of(holder: Holder) -> Variable:
    """The variable that the holder's path begins with. Outside the script, its name includes the module's."""
    steps = steps_of(holder.path)
    module = f"/{holder.file}".removesuffix(".py").removesuffix("/__init__")
    if holder.function is None:
        for count in range(len(steps) - 1, 0, -1):
            if module.endswith("/" + "".join(steps[:count]).replace(".", "/")):
                return holder.file, None, "".join(steps[: count + 1])
    return holder.file, holder.function, "".join(steps[:1])


def in_generator(holder: Holder) -> tuple[str, str] | None:
    """The generator's name and the path within it, if the holder was reached through a generator with no variable."""
    found = _UNNAMED_GENERATOR.fullmatch(holder.path)
    return (found[1], found[2]) if found else None


def identity_of(holder: Holder) -> tuple[str | None, str]:
    """What a holder is known by. A running generator's variable is the same one when it is found waiting."""
    return in_generator(holder) or (holder.function, holder.path)


def common_prefix(paths: Iterable[str]) -> str:
    shared = []
    for steps in zip(*map(steps_of, paths), strict=False):
        if len(set(steps)) > 1:
            break
        shared.append(steps[0])
    return "".join(shared)


def is_inside(path: str, outer: str) -> bool:
    """`layers[0].keys` is inside `layers`, and inside `layers[*]`."""
    steps, outer_steps = steps_of(path), steps_of(outer)
    if path == outer or len(steps) < len(outer_steps):
        return False
    pairs = zip(steps, outer_steps, strict=False)
    return all(step == wanted or (wanted == "[*]" and step.startswith("[")) for step, wanted in pairs)


def outermost(holders: Sequence[Holder]) -> list[Holder]:
    """The holders of one snapshot that are inside no other. A path's totals include the paths inside it."""
    return [holder for holder in holders if not any(is_inside(holder.path, other.path) for other in holders)]


def renamed(holder: Holder, prefix: str) -> Holder:
    """A copy of the holder that stands for all paths under the prefix, without what was true only of its own path."""
    if holder.path == prefix:
        return holder
    names = [step.lstrip(".") for step in steps_of(prefix) if not step.startswith("[")][-1:]
    return replace(holder, path=prefix, names=names, kind="", entry_kind="", link="", fill=None, fields=[])


def summed_sightings(by_snapshot: Sequence[Sequence[Holder]], prefix: str) -> list[Holder]:
    """One holder for each snapshot, as if that snapshot had reported the prefix itself."""
    everything = [holder for holders in by_snapshot for holder in holders]
    at_prefix = [holder for holder in everything if holder.path == prefix]
    example = at_prefix[-1] if at_prefix else renamed(max(everything, key=gain_of), prefix)
    sightings = []
    level = _sum([holder.before for holder in by_snapshot[0]])
    for holders in by_snapshot:
        after = _sum([level, *(holder.after for holder in holders)], minus=[holder.before for holder in holders])
        lengthening = sum(holder.after.length - holder.before.length for holder in holders if holder.path == prefix)
        after.length = level.length + lengthening
        sightings.append(replace(example, before=level, after=after, retained=_retained(after, holders)))
        level = after
    return sightings


def gain_of(holder: Holder) -> int:
    return holder.after.size - holder.before.size


def _retained(whole: Contents, parts: Sequence[Holder]) -> Contents | None:
    """The whole, less what its parts share with other holders. None unless the part that gained most was tested."""
    if max(parts, key=gain_of).retained is None:
        return None
    alone = [part.retained for part in parts if part.retained]
    return _sum([whole, *alone], minus=[part.after for part in parts if part.retained])


def _sum(plus: Sequence[Contents], minus: Sequence[Contents] = ()) -> Contents:
    totals = asdict(Contents())
    for name in totals:
        totals[name] = sum(getattr(contents, name) for contents in plus) - sum(
            getattr(contents, name) for contents in minus
        )
    return Contents(**totals)
