"""Say what to change, from the holder, its type and its line. Libraries in keepers.toml get their own remedy."""

import functools
from collections.abc import Iterator
from importlib import resources

import msgspec
import tomli

from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Finding, Ground
from leakrepro.messages.places import Places
from leakrepro.probe.program.distributions import canonical
from leakrepro.probe.program.owners import FRAMEWORKS
from leakrepro.record import inspection, layers
from leakrepro.record.inspection import Holder, LibraryLine
from leakrepro.record.model import Measurement

_KEPT = (causes.RETAINED_ARRAYS, causes.PYTHON_OBJECTS)
_NATIVE = (causes.NATIVE_MEMORY, causes.OUTSIDE_MALLOC, causes.FRAMEWORK_CACHE)
_REPORT = "try its newest release. If that leaks too, `leakrepro report` makes a bug report."
_MAPPINGS = ("dict", "defaultdict", "OrderedDict", "Counter", "set")
_ARRAYS = ("ndarray", "Tensor", "ArrayImpl", "EagerTensor", "DataFrame")
_ADDING = (Ground.FILLS, Ground.RUNS, Ground.AGREES, Ground.IN_SOURCE)  # Such a line gives the holder its entries.
_FOR_MAKERS = {
    inspection.CACHE: "Give the cache{at} a small maxsize, or arguments that repeat.",
    inspection.CYCLE: "itertools.cycle{at} saves all that it yields. Start the iterable again instead: "
    "`while True: yield from iterable`.",
    inspection.TEE: "itertools.tee{at} saves all that one copy has read and another has not. Read the copies in step, "
    "or make each its own iterator.",
    inspection.EXECUTOR_MAP: "Executor.map{at} starts every task at once, and results wait until they are read. "
    "Give it one slice of the inputs at a time, or from Python 3.14 a buffersize.",
    inspection.POOL_TASKS: "The pool is given tasks{at} faster than it finishes them, and they wait in its queue. "
    "Give it one slice of the inputs at a time, or keep only a few apply_async calls in flight.",
}


class Keeper(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    packages: list[str]
    classes: list[str] = []
    threads: list[str] = []
    files: list[str] = []
    natives: list[str] = []
    calls: list[str] = []
    advice: str
    source: str
    release: str = ""
    zone: str = ""
    arguments: dict[str, dict[str, str]] = {}
    variables: dict[str, str] = {}
    keeps_values: bool = False


@functools.cache
def keepers() -> list[Keeper]:
    table = tomli.loads(resources.files(__package__).joinpath("keepers.toml").read_text(encoding="utf-8"))
    return msgspec.convert(table["keepers"], list[Keeper])


def advise(
    finding: Finding, measurement: Measurement, places: Places, library: LibraryLine | None, code: str
) -> str | None:
    """Advice for this finding, or None if the cause's usual fix is all there is. `code` is the text of its line."""
    holder = finding.kept_by
    if holder and holder.maker and finding.cause in _KEPT:
        if holder.maker == inspection.CACHE and holder.is_foreign and not finding.created:
            return "A library's cache keeps each call's arguments and result. Reuse them, or call its cache_clear()."
        return _FOR_MAKERS[holder.maker].format(at=f" at {places.label(finding.created)}" if finding.created else "")
    if known := next(_known_keepers(finding, measurement, library, code), None):
        return known.advice
    if holder and (own := _for_holder(finding, holder, places, library)):
        return own
    if finding.cause is causes.NATIVE_MEMORY and finding.holder:
        # The call is known to allocate it, but not that the object is what keeps it.
        own = f"If `{finding.holder}` keeps it, close it or create it again now and then, or have it write to a file."
        return f"{own} If a new one frees nothing, the leak is inside its library, so {_REPORT}"
    if library and finding.cause is causes.NATIVE_CYCLE:
        return f"The hook has to refer to its object weakly, or be removed. It is {library.package}'s, so {_REPORT}"
    if library and finding.cause in _NATIVE:
        return f"If it is a cache, make input shapes repeat. If not, it is inside {library.package}, so {_REPORT}"
    return None


def hint_at_mine(finding: Finding, measurement: Measurement, library: LibraryLine | None) -> str:
    """Offer --mine if the library may be the user's project: it came from a folder, or it runs the whole loop."""
    if library is None or finding.blame is None:
        return ""
    name = canonical(library.package)
    is_well_known = name in map(canonical, [*FRAMEWORKS, *(known for keeper in keepers() for known in keeper.packages)])
    runs_the_loop = measurement.step_call is not None and measurement.step_call.at == finding.blame.site
    if name in measurement.local_packages or (runs_the_loop and not is_well_known):
        return f"If {library.package} is your own code, add `--mine {library.package}`."
    return ""


def _known_keepers(
    finding: Finding, measurement: Measurement, library: LibraryLine | None, code: str
) -> Iterator[Keeper]:
    """The entries of keepers.toml that match the finding, the innermost class first."""
    holder = finding.kept_by
    # A library's remedy for an unlimited queue is no help with one that has a limit.
    names = holder.keepers if holder and not holder.fill else []
    for name in names:
        for keeper in keepers():
            is_in_package = name.partition(".")[0] in keeper.packages
            if is_in_package and any(f".{class_name}." in f"{name}." for class_name in keeper.classes):
                yield keeper
    threads = [origin.name for origin in measurement.origins.get(layers.THREADS, [])[-1:]]
    site = finding.allocated or (finding.blame.site if finding.blame else None)
    stacks = [stack for stack in measurement.stacks_on("cpu") if stack.user_frame and stack.user_frame.site == site]
    natives = [frame.function or "" for stack in stacks for frame in stack.native]
    for keeper in keepers():
        is_native = holder is None and any(name.startswith(tuple(keeper.natives)) for name in natives)
        if is_native or (finding.cause is causes.THREADS and any(name in keeper.threads for name in threads)):
            yield keeper
        elif finding.cause in _NATIVE:
            endings = tuple(f"/{package}/{file}" for package in keeper.packages for file in keeper.files)
            is_called = any(call in code for call in keeper.calls)
            is_installed = any(package in measurement.packages for package in keeper.packages)
            if (library and library.at.file.endswith(endings)) or (is_called and is_installed):
                yield keeper


def _for_holder(finding: Finding, holder: Holder, places: Places, library: LibraryLine | None) -> str | None:
    name, blame, field = f"`{holder.path}`", finding.blame, finding.main_field
    line = f" at {places.label(blame.site)}" if blame and blame.ground in _ADDING else ""
    if finding.cause is causes.FILLING_BUFFER:
        return f"None is needed if that fits. If not, give {name} a lower limit, or smaller entries."
    if finding.cause is causes.SHARED_MAPPINGS:
        return f"Call close() on each mapping once it has been used, and remove it from {name}."
    if finding.cause is causes.RETAINED_GRAPH:
        return f"Call .detach() or .item() on what goes into {name}{line}, or compute it under torch.no_grad()."
    if finding.cause is causes.PINNED_VIEWS:
        return f"Copy the slice before it goes into {name}{line}: .clone() or .copy()."
    if finding.cause not in _KEPT:
        return None
    if holder.is_raised_again:
        return f"Each time that {name} is raised, its traceback keeps more frames. Raise a new exception each time."
    if holder.has_futures:
        return f"Each future in `{holder.names[-1]}` keeps its result. Let go of each once its result has been used."
    if holder.link:
        return f"Set `.{holder.link}` to None once the objects behind it are not needed, or make it a weak reference."
    if field and blame and blame.ground is Ground.FILLS:
        return f"Do not store `{field.path}`{line}. If it is needed, save it to a file, and store that file's name."
    if holder.is_foreign:
        return _for_library(finding, holder, places, library)
    if finding.is_wrapper:
        return (
            f"Each entry of {name} is small, but keeps native memory, as a slice keeps all that it was cut from. Copy "
            f"out the values that you need{line}, as Python or NumPy values, or let go of each entry once it is used."
        )
    if field and not field.name.startswith("_"):
        return (
            f"Drop `{field.path}` and keep the rest of each entry: do not ask for it, or store only the other "
            f"fields{line}. If it is needed, reduce it first, or write it to a file."
        )
    return _for_container(finding, holder, line)


def _for_container(finding: Finding, holder: Holder, line: str) -> str:
    name = f"`{holder.path}`"
    is_arrays = finding.cause is causes.RETAINED_ARRAYS
    numbers = " Where a number is enough, keep float(x) or x.item()." if is_arrays else ""
    if holder.kind and 0 < holder.after.length <= holder.before.length:
        return f"The entries of {name} grow, and not their number. Remove each once it has been used, or empty it."
    if holder.kind in _MAPPINGS:
        return f"{name} gains new keys{line}. Remove each once it has been used, or limit their number.{numbers}"
    if holder.kind in ("list", "deque"):
        latest = "or keep only the latest entries with collections.deque(maxlen=N)"
        return f"Empty {name} once its entries have been used, {latest}.{numbers}"
    if holder.kind in _ARRAYS or holder.kind in ("str", "bytes", "bytearray"):
        return f"{name} gets longer{line}. Write each part to a file instead, or keep only a summary."
    return f"Stop adding to {name}{line}, limit its size, or empty it now and then.{numbers}"


def _for_library(finding: Finding, holder: Holder, places: Places, library: LibraryLine | None) -> str:
    owner = holder.owner.rpartition(".")[2]
    package = library.package if library else (holder.owner or holder.path).partition(".")[0]
    if not owner:
        return f"Look for a way to clear it. If {package} has none, {_REPORT}"
    if any(fact.kind == "outlasts" for fact in finding.facts):
        own = f"A new object does not help. Look for a way to empty `{holder.names[0]}` of the {owner}."
    else:
        made = f", as at {places.label(finding.created)}" if finding.created else ""
        setting = f"Look for a setting that limits `{holder.names[0]}`, or a way to reset or release the {owner}"
        own = f"{setting}, or create it again now and then{made}."
    return f"{own} If {package} has none, {_REPORT}"
