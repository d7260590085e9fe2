"""The kinds of fix. Each is one file, whose `changes` yields what might fix a case. A trial decides whether it does."""

from collections.abc import Callable, Iterable

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.kinds import (
    arguments,
    bound_cache,
    bound_queue,
    build_once,
    calls,
    carried_state,
    clear_caches,
    clear_gradients,
    close,
    closures,
    copy_view,
    cut_chain,
    cycles,
    detach,
    drop_field,
    drop_listeners,
    drop_traceback,
    drop_unread,
    dynamic,
    exit_stack,
    jit,
    keep_best,
    keep_chosen,
    keep_last,
    logits,
    no_grad,
    plain_numbers,
    recording,
    reduce_first,
    release,
    reload,
    remove_finished,
    reset,
    restart_cycle,
    running_total,
    smaller_job,
    unregister,
    unshare_default,
    variables,
    zone,
)

Kind = Callable[[Case], Iterable[Change]]

# Among changes that are equally likely, those of an earlier kind are tried first.
KINDS: list[Kind] = [
    # What the user's own code keeps:
    detach.changes,
    carried_state.changes,
    no_grad.changes,
    clear_gradients.changes,
    copy_view.changes,
    drop_traceback.changes,
    drop_unread.changes,
    drop_field.changes,
    keep_last.changes,
    keep_best.changes,
    keep_chosen.changes,
    reduce_first.changes,
    plain_numbers.changes,
    running_total.changes,
    cut_chain.changes,
    remove_finished.changes,
    bound_cache.changes,
    bound_queue.changes,
    restart_cycle.changes,
    unshare_default.changes,
    drop_listeners.changes,
    # What a library keeps for it:
    unregister.changes,
    exit_stack.changes,
    close.changes,
    reset.changes,
    zone.changes,
    recording.changes,
    dynamic.changes,
    build_once.changes,
    closures.changes,
    jit.changes,
    arguments.changes,
    logits.changes,
    calls.changes,
    cycles.changes,
    variables.changes,
    clear_caches.changes,
    reload.changes,
    # Releases, and jobs that are too big:
    release.changes,
    smaller_job.changes,
]
# Where one of these has a change to offer, the holder keeps something that no line reads.
DROPPING_UNREAD: list[Kind] = [drop_unread.changes, drop_field.changes, keep_last.changes]
