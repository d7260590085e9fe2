"""A result that one statement is still building, such as a comprehension's list. No snapshot sees it grow."""

from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Doubt, Fact, Finding, Ground, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet

_ARRAY_LIBRARIES = ("_multiarray", "libc10.")  # of NumPy and PyTorch, which only make what they are asked for


def unfinished_result(evidence: Evidence) -> Iterator[Result]:
    """It is named only if the user's own code made the memory. A library may keep that, and return a small value."""
    result = evidence.unfinished
    if result is None or evidence.allocating is None:
        return
    name = f"`{result.name}`" if result.name else "a comprehension's result"
    seen = Fact("being-built", name=name, site=result.site)
    native = [frame.library for frame in evidence.allocating.largest.native]
    is_arrays = any(library.startswith(_ARRAY_LIBRARIES) for library in native)
    if result.is_from_a_library or (native and not is_arrays):
        yield Doubt(seen)
        yield Doubt(Fact("result-or-library"))
        return
    cause = causes.RETAINED_ARRAYS if is_arrays else causes.PYTHON_OBJECTS
    blame, fix = Blame(result.site, Ground.IN_SOURCE), Fact("one-at-a-time", name=name)
    yield Finding(cause, evidence.size, Basis.INFERENCE, (seen,), result.name or None, blame, fix=fix)


RULES = RuleSet(
    on_growth=[unfinished_result],
    sentences={
        "being-built": "In the source, the memory goes into {name}, which {site} was building. No variable "
        "has it until it is complete, so it could not be seen to grow.",
        "result-or-library": "If its entries are large, it is the holder. If they are small, the library that makes "
        "them keeps the memory.",
        "one-at-a-time": "Make each entry of {name} when it is needed, as a generator or a Dataset does, or make "
        "the entries smaller.",
    },
)
