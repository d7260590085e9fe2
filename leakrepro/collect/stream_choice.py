"""Choose which of a process's streams stand for its work: the main one, and the phases before and after it."""

from leakrepro.collect.streams import ENOUGH_STEPS, Reporter, Stream

# An outer loop with fewer passes is taken for epochs, if a loop inside it can be counted.
PLENTY_OF_STEPS = 30
_ALWAYS_MAIN = ("marked", "requests")  # These hooks are used however few their steps are.


def main_stream(reporter: Reporter) -> Stream | None:
    """Prefer a hook with enough steps, then a loop of the user's, then a library's loop, and last plain time."""
    hooks = sorted((stream for stream in reporter.streams.values() if stream.is_hook), key=lambda stream: stream.rank)
    for hook in hooks:
        if hook.steps >= ENOUGH_STEPS:
            return hook
    loop = _users_main_loop(reporter)
    has_counted_loop = loop is not None and reporter.source_of(loop) != "time"
    if hooks and (hooks[0].name in _ALWAYS_MAIN or not has_counted_loop):
        return hooks[0]
    if reporter.routes is not None:  # The loops that a server waits in are not its work.
        return reporter.streams.get("time")
    return loop or _library_loop(reporter) or reporter.streams.get("time")


def phases_besides(reporter: Reporter, main: Stream) -> list[Stream]:
    """Return each stretch of the main stream, if it has several, and one stream for each other outermost loop."""
    stretches = main.phases if len(main.phases) > 1 else []
    main_places = [main.place, *(stretch.place for stretch in stretches)]
    nests: dict[str, list[Stream]] = {}  # the streams in each outermost loop
    for stream in (*reporter.finished, *reporter.streams.values()):
        if stream is main or stream.name == "time" or reporter.loop(stream).in_library:
            continue
        is_apart = stream.place not in main_places or stream.first_second > main.last_second
        if is_apart and stream.readings >= ENOUGH_STEPS:
            nests.setdefault(str(stream.place), []).append(stream)
    phases = [stretch for stretch in stretches if stretch.readings >= ENOUGH_STEPS]
    for nest in nests.values():
        if hooks := [stream for stream in nest if stream.is_hook]:
            phases.append(min(hooks, key=lambda stream: stream.rank))
        else:
            longest = max(nest, key=lambda stream: stream.duration)
            phases.append(_best_counted(reporter, longest, nest))
    return phases


def _users_main_loop(reporter: Reporter) -> Stream | None:
    """Return None if the user's code has no loop, or if most of the work is done outside its loops."""
    loops = [
        stream
        for stream in reporter.streams.values()
        if stream.name in reporter.loops and not reporter.loop(stream).in_library
    ]
    if not loops:
        return None
    outer = [loop for loop in loops if reporter.loop(loop).depth == 0] or loops
    outer = [loop for loop in outer if reporter.loop(loop).runs_model] or outer
    # Preparing data comes first and can take longer than the work. So take the last loop that is not brief.
    longest = max(loop.duration for loop in outer)
    chosen = max((loop for loop in outer if loop.duration >= longest / 5), key=lambda loop: loop.last_second)
    by_time = reporter.streams.get("time")
    seconds_after = by_time.seconds_after(chosen) if by_time else 0
    if seconds_after > 4 * chosen.duration + 1 and not reporter.loop(chosen).runs_model:
        return None  # The work came afterwards, in a library's loop.
    best = _best_counted(reporter, chosen, loops)
    if by_time is not None and reporter.source_of(best) == "time" and _is_seldom_on_stack(best, by_time):
        return None
    return best


def _is_seldom_on_stack(loop: Stream, by_time: Stream) -> bool:
    """A generator's loop is on the stack only now and then, while the library that it feeds does the work."""
    if by_time.duration < 2 * loop.duration:
        readings_elsewhere = by_time.readings
    else:
        times = by_time.curve.build().seconds
        readings_elsewhere = sum(loop.first_second < second < loop.last_second for second in times)
    return readings_elsewhere > 2 * loop.readings


def _library_loop(reporter: Reporter) -> Stream | None:
    """A library's loop counts only if it takes most of the run, since what a library loads in a loop is no leak."""
    by_time = reporter.streams.get("time")
    loops = [stream for stream in reporter.streams.values() if reporter.loop(stream).in_library]
    longest = max(loops, key=lambda loop: loop.duration, default=None)
    if longest is None or by_time is None or longest.duration < by_time.duration / 2:
        return None
    best = _best_counted(reporter, longest, loops)
    return best if reporter.source_of(best) == "loop" else None


def _best_counted(reporter: Reporter, outer: Stream, loops: list[Stream]) -> Stream:
    """Return `outer`, or a loop inside it whose passes make better steps."""
    counted = []
    for loop in loops:
        is_inside = outer.first_second <= loop.first_second and loop.last_second <= outer.last_second
        if is_inside and reporter.source_of(loop) == "loop" and loop.duration >= outer.duration / 2:
            counted.append(loop)
    counted.sort(key=lambda loop: reporter.loop(loop).depth)
    for loop in counted:
        if loop.steps >= PLENTY_OF_STEPS:
            return loop
    return counted[0] if counted else outer
