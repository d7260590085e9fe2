"""On which line does a holder grow? Each finder offers a line with its ground, and the best ground wins."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import lines
from leakrepro.analysis.diagnosis.causes import Blame, Ground
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.suspects import Suspect
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.inspection import Holder, Site, Trace

Finder = Callable[[Evidence, Suspect], Iterator[Blame]]


def locate(evidence: Evidence, suspect: Suspect, is_what_was_allocated: bool = True) -> Blame | None:
    """The best line to blame for the suspect's growth.

    The recorder's stacks are not used for a holder that keeps only a sliver of the growth, or is in another process.
    """
    if suspect.holder.is_raised_again:  # Its growth shows only on the line that catches it, so traces would mislead.
        return Blame(site, Ground.AGREES) if (site := _only(suspect.holder.changed_at)) else None
    has_stacks = is_what_was_allocated and suspect.pid == evidence.pid
    finders = (*FINDERS, *STACK_FINDERS) if has_stacks else FINDERS
    offers = [blame for finder in finders for blame in finder(evidence, suspect)]
    return min(offers, key=lambda blame: blame.ground, default=None)


def creating_line(evidence: Evidence, holder: Holder) -> Site | None:
    """The line where the user's code makes the library object that has the holder."""
    if holder.maker:
        return _only(holder.maker_at)
    return _only(holder.made_at) if holder.is_foreign and not outlasts_its_variable(evidence, holder) else None


def outlasts_its_variable(evidence: Evidence, holder: Holder) -> bool:
    return any(holder.path in trace.outlasting for trace in evidence.inspection.traces)


def _only(sites: Sequence[Site]) -> Site | None:
    return sites[0] if len(sites) == 1 else None


# ---- From the lines that were followed ----


def _trace_sets(evidence: Evidence, suspect: Suspect) -> list[list[Trace]]:
    """The sets of traces to try in turn: those during the growth, and then all."""
    return [evidence.traces(suspect.pid), evidence.traces(suspect.pid, during=False)]


def _reliable_traces(evidence: Evidence, traces: Sequence[Trace]) -> list[Trace]:
    """Leave out traces beside a thread or a function that was not followed. What that adds shows up on other lines."""
    is_in_a_thread = lines.is_allocated_in_a_thread(evidence)
    whole = [trace for trace in traces if not trace.is_narrow]
    return [trace for trace in whole if trace.in_all_threads or not (trace.threads or is_in_a_thread)]


def _totals(traces: Sequence[Trace], suspect: Suspect, field: str) -> Counter[Site]:
    totals: Counter[Site] = Counter()
    for path in suspect.paths:
        totals.update(lines.totals_by_line(traces, path, field))
    return totals


def _busiest_line(traces: Sequence[Trace], suspect: Suspect, is_likely: Callable[[Site], bool]) -> Blame | None:
    rises, falls = (_totals(traces, suspect, field) for field in ("rises", "falls"))
    # A chain gets longer where its head is replaced. Other lines only add to what each link has.
    fields = ("replacements", "gain") if suspect.holder.link else ("gain", "replacements")
    for field in fields:
        ranked = (+_totals(traces, suspect, field)).most_common()
        if field == "gain":  # A large object's estimated size wavers, even on lines that do not touch it.
            ranked = [(site, gain) for site, gain in ranked if rises[site] > falls[site]]
        leaders = [site for site, count in ranked if count >= th.TIED * ranked[0][1] and is_likely(site)]
        if leaders:
            site = next((site for site in leaders if site in suspect.holder.changed_at), leaders[0])
            return lines.traced_line(traces, site, *suspect.paths)
    return None


def _line_that_drains(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    holder = suspect.holder
    if not holder.keepers or holder.changed_at or not lines.is_allocated_in_a_thread(evidence):
        return
    traces = evidence.traces(suspect.pid, during=False)
    falls = lines.totals_by_line(traces, holder.path, "falls")
    for site, _ in (-lines.totals_by_line(traces, holder.path, "gain")).most_common(1):
        if falls[site] >= th.REPEATS:  # Closing a pool empties it once.
            yield Blame(site, Ground.DRAINS, library=lines.library_line(traces, None, holder.path))


def _line_that_fills(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    """A library may add a small entry on one line, and be given the bulk of it on another."""
    traces = _reliable_traces(evidence, evidence.traces(suspect.pid, during=False))
    for field in suspect.holder.fields[:1]:
        gains = +lines.totals_by_line(traces, field.path, "gain")
        rises = lines.totals_by_line(traces, field.path, "rises")
        for site, gain in gains.most_common(1):
            if rises[site] >= 2 and gain / rises[site] >= th.LITTLE * field.bytes / max(1, suspect.holder.after.length):
                yield lines.traced_line(traces, site, field.path)._replace(ground=Ground.FILLS)


def _line_that_adds(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    for traces in _trace_sets(evidence, suspect):
        if blame := _busiest_line(
            _reliable_traces(evidence, traces), suspect, lambda site: not _runs_the_tasks(evidence, site)
        ):
            yield blame


def _runs_the_tasks(evidence: Evidence, site: Site) -> bool:
    """Whether the line only starts the event loop. What a task adds shows up there, whichever line made the task."""
    for frames in (stack.frames for stack in evidence.growing_stacks):
        in_task = list(itertools.takewhile(lambda frame: not frame.file.endswith("/asyncio/events.py"), frames))
        is_users_task = any(frame.owner == "user" for frame in in_task)
        if is_users_task and any(frame.site == site for frame in frames[len(in_task) :]):
            return True
    return False


def _line_running_meanwhile(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    """When other code runs unseen, a line counts only if its own text adds to the holder or names it."""
    holder = suspect.holder
    for traces in _trace_sets(evidence, suspect):
        if blame := _busiest_line(traces, suspect, lambda site: site in holder.changed_at):
            yield blame._replace(ground=Ground.AGREES)
        elif blame := _busiest_line(traces, suspect, lambda site: lines.mentions(evidence, site, holder.names)):
            yield blame._replace(ground=Ground.MENTIONS)


def _call_of_its_function(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    if suspect.holder.called_at:
        yield Blame(suspect.holder.called_at, Ground.CALLS)


# ---- From the source ----


def _line_in_the_source(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    if site := _only(suspect.holder.changed_at):
        yield Blame(site, Ground.IN_SOURCE)


def _line_that_creates(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    """A buffer's size is chosen where it is made, and an iterator such as tee() keeps things by design."""
    holder = suspect.holder
    is_by_design = (holder.is_foreign and holder.after.untouched) or holder.keepers[:1] == [f"itertools.{holder.kind}"]
    if site := _only(holder.maker_at) or (_only(holder.made_at) if is_by_design or holder.has_futures else None):
        yield Blame(site, Ground.CREATES)


# ---- From the recorder's stacks ----


def _line_given_the_growth(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    """Offer the one source line that adds to the holder with values that come from a growing stack."""
    least = th.LITTLE * min(1, suspect.share(evidence.on_gpu))
    if site := _only([site for site in suspect.holder.changed_at if lines.is_given_growth(evidence, site, least)]):
        yield Blame(site, Ground.AGREES)


def _line_into_the_keeper(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    """The user's call, in a growing stack that passes through the code of whoever has the holder."""
    owner_module = suspect.holder.owner.rpartition(".")[0]
    if not suspect.holder.is_foreign or not owner_module:
        return
    package = owner_module.partition(".")[0]

    def is_the_keepers(frame: Frame) -> bool:
        # Nearly every stack passes through a framework, so a framework's frame must be in the owner's own module.
        return frame.is_in_module(package if frame.owner == "library" else owner_module)

    sizes: Counter[Site] = Counter()
    largest: dict[Site, list[Frame]] = {}
    for stack in evidence.growing_stacks:
        if call := _users_call(stack, is_the_keepers):
            sizes[call.site] += stack.growth_bytes or 0
            largest.setdefault(call.site, stack.frames[: stack.frames.index(call)])
    least = th.LITTLE * evidence.size * min(1, suspect.share(evidence.on_gpu))
    for site, size in sizes.most_common(1):
        if size >= max(least, th.MOST * sizes.total()):
            yield Blame(site, Ground.KEEPER_ALLOCATES, library=_keepers_line(largest[site], suspect, is_the_keepers))


def _users_call(stack: AllocationStack, is_the_keepers: Callable[[Frame], bool]) -> Frame | None:
    """The user's frame that called into the code of the library that has the holder."""
    inner = next((index for index, frame in enumerate(stack.frames) if is_the_keepers(frame)), len(stack.frames))
    return next((frame for frame in stack.frames[inner:] if frame.owner == "user"), None)


def _keepers_line(frames: list[Frame], suspect: Suspect, is_the_keepers: Callable[[Frame], bool]) -> Site:
    """The innermost line in the module of a class that has the holder, or else in that class's package."""
    frames = [frame for frame in frames if is_the_keepers(frame)]
    modules = {holder.owner.rpartition(".")[0] for holder in (*suspect.earlier, *suspect.sightings) if holder.owner}
    return next((frame for frame in frames if any(frame.is_in_module(module) for module in modules)), frames[0]).site


def _line_that_allocates(evidence: Evidence, suspect: Suspect) -> Iterator[Blame]:
    if suspect.share(evidence.on_gpu) < th.MOST and suspect.gained("opaque") <= 0:
        return  # The line that allocates most is another holder's.
    if blame := (lines.line_into_library if suspect.holder.is_foreign else lines.allocating_line)(evidence):
        yield blame._replace(ground=Ground.ONLY_ALLOCATES, library=None)


FINDERS: tuple[Finder, ...] = (
    _line_that_drains, _line_that_fills, _line_that_adds, _line_running_meanwhile, _call_of_its_function,
    _line_in_the_source, _line_that_creates,
)  # fmt: skip
STACK_FINDERS: tuple[Finder, ...] = (_line_given_the_growth, _line_into_the_keeper, _line_that_allocates)
