"""Hold a record to a check's expectation and limits."""

from collections.abc import Iterator

from leakrepro.experiments.allowing import is_all_allowed
from leakrepro.experiments.check.definition import ANY, NO_LEAK, Check
from leakrepro.record.gate import Breach, Rule
from leakrepro.record.model import Record, Verdict
from leakrepro.units import MIB, format_size, plural

# A failure is marginal if it is within MARGIN of its limit, or is a leak of less than CLEAR_LEAK in all.
MARGIN = 0.25
CLEAR_LEAK = 16 * MIB
# A run may do this share of the steps asked for, since the count of a loop can miss some.
LEAST_SHARE_OF_STEPS = 0.5
# This share of the descriptor limit counts as running out, since the last reading comes some steps before the end.
NEARLY_ALL = 0.8

_PEAKS = {"peak": "The peak", "gpu-peak": "The GPU peak", "gpu-driver-peak": "The GPU driver's peak"}
_FITS = (NO_LEAK, ANY, "stable", "plateau")  # expectations that rule out running out of memory


def peak_breaches(check: Check, record: Record) -> Iterator[Breach]:
    yield from over_peak("max-peak", record.peak_bytes, check.max_peak)
    yield from over_peak("max-gpu-peak", record.gpu_peak_bytes, check.max_gpu_peak)
    yield from over_peak("max-gpu-driver-peak", record.gpu_driver_peak_bytes, check.max_gpu_driver_peak)


def curve_breaches(check: Check, record: Record) -> Iterator[Breach]:
    verdict = record.verdict
    if record.outcome == "out-of-memory" and check.expect in _FITS:
        limit = record.settings.memory_limit_bytes if record.exhausted == "cpu" else None
        message = f"{record.ending.rstrip('.')}. {verdict.reason}"
        yield Breach(rule="memory-limit", limit=limit, observed=record.peak_bytes, message=message, marginal=False)
    elif verdict.label == "plateau" and verdict.limit_bytes and check.expect in _FITS:
        limit, bound = verdict.limit_bytes, verdict.bound_bytes
        yield Breach(rule="memory-limit", limit=limit, observed=bound, message=verdict.reason, marginal=False)
    elif fails_for_lack_of_files(check, record) and verdict.descriptors:
        message = f"It ran out of open files, leaking {verdict.descriptors.pace}. {record.ending}"
        yield Breach(rule="expect", limit=check.expect, observed=verdict.label, message=message, marginal=False)
    elif verdict.label != "inconclusive":
        is_allowed = check.expect == NO_LEAK and is_all_allowed(record, check.options.allow)
        if not _meets(check.expect, verdict.label) and not is_allowed:
            yield _unexpected(check.expect, record)
        yield from over_rate("max-growth", verdict, check.max_growth)


def fails_for_lack_of_files(check: Check, record: Record) -> bool:
    """Return whether the run crashed by running out of descriptors.

    That is a regression, as running out of memory is.
    """
    leak = record.verdict.descriptors
    ran_out = record.outcome == "crashed" and leak is not None and leak.open >= NEARLY_ALL * leak.limit
    return ran_out and check.expect in _FITS


def _meets(expect: str, label: str) -> bool:
    return expect in (ANY, label) or (expect == NO_LEAK and label in ("stable", "plateau"))


def _unexpected(expect: str, record: Record) -> Breach:
    verdict = record.verdict
    clear_leak = verdict.label == "leak" and ((verdict.growth_bytes or 0) >= CLEAR_LEAK or _short_of_files(record))
    leaks = [account for account in record.accounts if account.kind == "leak"]
    if expect == NO_LEAK and leaks and any(account.kind == "allowed" for account in record.accounts):
        message = f"Beside what is allowed, it leaks {format_size(leaks[0].bytes)}: {leaks[0].where}."
    elif expect == NO_LEAK and verdict.label == "leak":
        message = f"Expected no leak, but it leaks {verdict.pace}."
    else:
        message = f"Expected {expect}, but the verdict is {verdict.label}."
    marginal = record.outcome == "completed" and not clear_leak
    return Breach(rule="expect", limit=expect, observed=verdict.label, message=message, marginal=marginal)


def _short_of_files(record: Record) -> bool:
    """Return whether a run of twice the length would run out of descriptors, and so crash instead of confirming."""
    leak = record.verdict.descriptors
    return leak is not None and leak.unit == "step" and leak.left < record.steps * (1 + MARGIN)


def over_peak(rule: Rule, peak: int | None, limit: float | None, why: str = "") -> Iterator[Breach]:
    if peak is not None and limit is not None and peak > limit:
        subject = _PEAKS[rule.partition("-")[2]]
        observed, allowed = _told_apart(peak, limit)
        message = f"{subject} is {observed}, over the limit of {allowed}{why}."
        marginal = peak < limit * (1 + MARGIN)
        yield Breach(rule=rule, limit=round(limit), observed=peak, message=message, marginal=marginal)


def over_rate(rule: Rule, verdict: Verdict, limit: float | None, why: str = "") -> Iterator[Breach]:
    rate = verdict.bytes_per_step
    if rate is None or limit is None:
        return
    lowest = verdict.interval[0] if verdict.interval else rate
    # The slope of a level curve is noise, unless its whole interval is over the limit.
    if (rate if verdict.leaks_memory else lowest) > limit:
        observed, allowed = _told_apart(rate, limit)
        message = f"It grows by {observed} a step, over the limit of {allowed}{why}."
        marginal = lowest < limit * (1 + MARGIN) or not verdict.leaks_memory
        yield Breach(rule=rule, limit=round(limit), observed=round(rate), message=message, marginal=marginal)


def _told_apart(observed: float, limit: float) -> tuple[str, str]:
    rounded = format_size(observed), format_size(limit)
    return rounded if rounded[0] != rounded[1] else (f"{observed:,.0f} B", f"{limit:,.0f} B")


def cut_short(first: Record, latest: Record) -> str | None:
    """Say how a run fell short of its work, if it did. Such a run cannot pass, however level its curve is."""
    done, asked = max(latest.steps, latest.most_steps), first.settings.steps
    got = f"It got through {plural(done, 'step')}" + (f" of the {asked:,} asked for" if asked else "")
    if latest.outcome != "completed":
        return None  # it ran out of memory or of files, which is a result
    if latest.unmeasured:
        return latest.unmeasured
    if latest.uncaught:
        return f"{latest.uncaught[0].rstrip('.')}. {got}. Fix that error, and check again."
    if asked and done < LEAST_SHARE_OF_STEPS * asked:
        marking = ", or mark its steps with leakrepro.step()" if latest.step_source == "time" else ""
        return f"{got}, which is under half. Make it run for longer, or lower steps{marking}."
    return None


def unmeasured_limit(check: Check, sized: Record, shaped: Record) -> str | None:
    """Say which limit had no measurement, if any. Such a limit cannot be said to hold."""
    if check.max_growth is not None and shaped.verdict.bytes_per_step is None:
        return "max-growth is a size for each step, and no steps were seen. Mark them with leakrepro.step()."
    if check.max_gpu_peak is not None and sized.gpu_peak_bytes is None:
        advice = "Use max-gpu-driver-peak instead." if sized.gpu_driver_peak_bytes else "See `leakrepro doctor`."
        return f"max-gpu-peak is set, but no framework's GPU allocator could be read. {advice}"
    if check.max_gpu_driver_peak is not None and sized.gpu_driver_peak_bytes is None:
        return (
            "max-gpu-driver-peak is set, but the driver did not say how much GPU memory is this run's, as is usual in "
            "a container. Use max-gpu-peak instead."
        )
    if check.max_peak is not None and sized.peak_bytes is None:
        return "max-peak is set, but the run ended before its peak could be read. Make it longer."
    return None
