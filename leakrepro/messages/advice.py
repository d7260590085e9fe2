"""What to change, from the holder, its type and its line. A known keeper gets its library's own remedy."""

import functools
from collections.abc import Iterator
from importlib import resources

import msgspec
import tomli

from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Finding
from leakrepro.record import layers
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Holder
from leakrepro.record.model import Measurement

_KEPT = (causes.RETAINED_ARRAYS, causes.PYTHON_OBJECTS)
_NATIVE = (causes.NATIVE_MEMORY, causes.OUTSIDE_MALLOC, causes.FRAMEWORK_CACHE)
_REPORT = "try its newest release. If that leaks too, `leakrepro report` makes a bug report."
_MAPPINGS = ("dict", "defaultdict", "OrderedDict", "Counter", "set")
_ARRAYS = ("ndarray", "Tensor", "ArrayImpl", "EagerTensor", "DataFrame")


class Keeper(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    packages: list[str]
    classes: list[str] = []
    threads: list[str] = []
    files: list[str] = []
    calls: list[str] = []
    advice: str
    source: str


@functools.cache
def keepers() -> list[Keeper]:
    table = tomli.loads(resources.files(__package__).joinpath("keepers.toml").read_text(encoding="utf-8"))
    return msgspec.convert(table["keepers"], list[Keeper])


def advise(finding: Finding, diagnosis: Diagnosis, measurement: Measurement) -> str | None:
    """None if the cause's usual fix is all that can be said. `diagnosis` has everything but its fix."""
    known = next(_known_keepers(finding, diagnosis, measurement), None)
    if known:
        return known.advice
    if finding.kept_by and (own := _for_holder(finding, finding.kept_by, diagnosis)):
        return own
    if finding.cause is causes.NATIVE_MEMORY and diagnosis.holder:
        return f"Close `{diagnosis.holder}` or create it again now and then, or have it write to a file."
    if diagnosis.library and finding.cause is causes.NATIVE_CYCLE:
        return f"The hook has to refer to its object weakly, or be removed. It is {diagnosis.library}'s, so {_REPORT}"
    if diagnosis.library and finding.cause in _NATIVE:
        return f"If it is a cache, make input shapes repeat. If not, it is inside {diagnosis.library}, so {_REPORT}"
    return None


def _known_keepers(finding: Finding, diagnosis: Diagnosis, measurement: Measurement) -> Iterator[Keeper]:
    """The innermost class first."""
    holder = finding.kept_by
    # A library's remedy for an unlimited queue is no help with one that has a limit.
    for name in holder.keepers if holder and not holder.fill else []:
        for keeper in keepers():
            is_named = any(f".{each}." in f"{name}." for each in keeper.classes)
            yield from [keeper] * (is_named and name.partition(".")[0] in keeper.packages)
    threads = [origin.name for origin in measurement.origins.get(layers.THREADS, [])[-1:]]
    for keeper in keepers():
        if finding.cause is causes.THREADS:
            yield from [keeper] * any(name in keeper.threads for name in threads)
        elif finding.cause in _NATIVE:
            endings = tuple(f"/{package}/{file}" for package in keeper.packages for file in keeper.files)
            is_called = any(call in (diagnosis.code or "") for call in keeper.calls)
            is_installed = any(package in measurement.packages for package in keeper.packages)
            yield from [keeper] * ((diagnosis.library_file or "").endswith(endings) or (is_called and is_installed))


def _for_holder(finding: Finding, holder: Holder, diagnosis: Diagnosis) -> str | None:
    name = f"`{holder.path}`"
    line = f" at {finding.blame.site.label}" if finding.blame and finding.blame.action == "feeds" else ""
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
    if holder.link:
        return f"Set `.{holder.link}` to None once the objects behind it are not needed, or make it a weak reference."
    if holder.is_foreign:
        return _for_library(holder, diagnosis)
    numbers = " Where a number is enough, keep float(x) or x.item()." * (finding.cause is causes.RETAINED_ARRAYS)
    if holder.path.endswith("<cache>") or holder.kind == "_lru_cache_wrapper":
        return "Give the cache a small maxsize, or arguments that repeat."
    if 0 < holder.after.length <= holder.before.length:
        return f"The entries of {name} grow, and not their number. Remove each once it has been used, or empty it."
    if holder.kind in _MAPPINGS:
        return f"{name} gains new keys{line}. Remove each once it has been used, or limit their number.{numbers}"
    if holder.kind in ("list", "deque"):
        latest = "or keep only the latest entries with collections.deque(maxlen=N)"
        return f"Empty {name} once its entries have been used, {latest}.{numbers}"
    if holder.kind in _ARRAYS or holder.kind in ("str", "bytes", "bytearray"):
        return f"{name} gets longer{line}. Write each part to a file instead, or keep only a summary."
    return f"Stop adding to {name}{line}, limit its size, or empty it now and then.{numbers}"


def _for_library(holder: Holder, diagnosis: Diagnosis) -> str:
    owner = holder.owner.rpartition(".")[2]
    made = f", as at {holder.made_at[0].label}" if diagnosis.created_line else ""
    own = f"Look for a way to reset or release the {owner}, or create it again now and then{made}."
    library = diagnosis.library or (holder.owner or holder.path).partition(".")[0]
    return f"{own if owner else 'Look for a way to clear it.'} If {library} has none, {_REPORT}"
