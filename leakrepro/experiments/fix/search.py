"""Choose which change to try next: the likeliest first, and further ones on top of a change that leaks less."""

from collections.abc import Callable

from leakrepro.experiments.altered.resuming import digest_of
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.kinds import KINDS
from leakrepro.experiments.fix.proof import Outcome
from leakrepro.experiments.fix.proposing import proposed
from leakrepro.experiments.fix.trials.runner import NO_CHANGE, Interrupted, Trials
from leakrepro.record.model import Record

MOST_STACKED = 4  # changes in one patch
_TOO_FAR = ("failed", "changes-results", "higher-peak")
Found = tuple[Change, Outcome]


class OutOfTime(Exception):
    pass


def search(first: Record, trials: Trials, attempt: Callable[[Change], Outcome]) -> Found | None:
    waiting = [(change, 1) for change in proposed(KINDS, first, NO_CHANGE, trials)]
    seen: set[str] = set()
    while waiting:
        waiting.sort(key=lambda entry: entry[0].likelihood)  # Equals stay in order, so a smaller patch comes first.
        change, stacked = waiting.pop(0)
        if fingerprint(change) in seen:
            continue
        seen.add(fingerprint(change))
        outcome = attempt(change)
        if found := _smallest(change, outcome, attempt):
            return found
        if outcome.result == "too-little-to-compare" and change.keeps_values and first.verdict.label != "oversized":
            return None  # No other change would give more to compare.
        if outcome.explained and stacked < MOST_STACKED:
            waiting += [(further, stacked + 1) for further in proposed(KINDS, outcome.explained, change, trials)]
    return None


def fingerprint(change: Change) -> str:
    return digest_of((sorted(change.files.items()), list(change.requirements), change.arguments))


def _smallest(change: Change, outcome: Outcome, attempt: Callable[[Change], Outcome]) -> Found | None:
    """Bisect the smaller steps of a change, such as the releases before the newest, for the first that is proven.

    A step that still leaks is too small. One that breaks the program, or alters its results, has gone too far.
    """
    found = (change, outcome) if outcome.result == "proven" else None
    try:
        if found and change.alone and (simpler := attempt(change.alone)).result == "proven":
            change = change.alone  # The earlier changes only treated a symptom.
            found = change, simpler
        left = list(change.smaller) if outcome.result in ("proven", *_TOO_FAR) else []
        while left:
            middle = (len(left) - 1) // 2
            outcome = attempt(left[middle])
            if outcome.result == "proven":
                found = left[middle], outcome
            left = left[:middle] if outcome.result in ("proven", *_TOO_FAR) else left[middle + 1 :]
    except (OutOfTime, Interrupted):
        if not (found and found[1].proof):
            raise
        found[1].proof.notes.append(
            "A smaller change, or an earlier release, may do. The search for one was cut short."
        )
    return found
