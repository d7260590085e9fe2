"""A peak's breakdown in sentences."""

from leakrepro.record.peak import PeakBreakdown, PeakLine
from leakrepro.units import format_number, format_size

PART_NAMES = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations and temporaries",
    "arrays": "other arrays",
    "python": "Python objects",
    "other": "everything else",
}
OTHER_NAMES = {
    "files": "libraries' code and other mapped files",
    "imports": "Python and its imports",
    "operation": "scratch space inside one operation",
    "compiling": "compiling",
    "libraries": "native memory that no array explains",
    "free": "free space in malloc's heap",
    "unknown": "not known",
}
_WHEN = {
    "loading": "while loading",
    "compiling": "while compiling",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's update",
    "evaluation": "during evaluation",
}
_COPIES = {"parameters": "the parameters", "gradients": "the gradients", "activations": "temporaries"}


def when(found: PeakBreakdown) -> str:
    """When the peak came, such as "in the backward pass of step 2". Empty if that is not known."""
    part = _WHEN.get(found.phase or "", "")
    if found.step is None or (found.phase == "loading" and found.step == 1):
        return part
    if found.phase in ("forward", "backward", "optimizer"):
        return f"{part} of step {found.step:,}"
    return f"{part}, near step {found.step:,}" if part else f"in step {found.step:,}"


def unlike_the_others(found: PeakBreakdown) -> str:
    return (
        f"Step {found.step:,} was unlike the others, in which at most {format_size(found.usual_bytes or 0)} was in use."
    )


def held(line: PeakLine) -> str:
    """What the line holds, such as "parameters in `model`: float32[4096, 4096]"."""
    count = f"{line.arrays:,} arrays" if line.part == "arrays" and (line.arrays or 0) > 1 else ""
    what = count or ("array data" if line.part == "arrays" else PART_NAMES[line.part])
    where = ""
    if line.variable:
        where = f" in `{line.variable}`"
    elif line.module:
        where = f", most in `{line.module}`"
    mostly = "mostly " if line.is_mixed else ""
    shapes = f": {', '.join(line.shapes[:2])}" if line.shapes else ""
    return f"{mostly}{what}{where}{shapes}"


def table_copies(found: PeakBreakdown) -> str:
    def name(key: str) -> str:
        slot = key.partition(":")[2]
        return _COPIES.get(key) or (f"the optimizer's `{slot}`" if slot else "the optimizer's state")

    copies = found.table_copies
    uses = ", ".join(f"{format_number(count)} for {name(key)}" for key, count in copies.items())
    return f"The peak holds {format_number(round(sum(copies.values()), 1))} times the {found.table} table: {uses}."
