"""A record's facts as plain sentences, for any format."""

import statistics
from collections import defaultdict

from leakrepro.record import layers
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import MEASURED_OUTCOMES, Follows, PartVerdict, Phase, Record, Verdict
from leakrepro.units import MIB, format_duration, format_number, format_size, plural
from leakrepro.views.content import accounts, cgroup, diagnosis

_ACTIONS = {"gc": "gc.collect()", "caches": "clearing framework caches", "malloc_trim": "malloc_trim"}
_STEP_SOURCES = {
    "marked": "Marked by leakrepro.step().",
    "requests": "One step is one request. Time without traffic does not count.",
    "keras": "One step is one training batch of Keras.",
    "optimizer": "One step is one call of optimizer.step().",
    "batches": "One step is one batch from a DataLoader.",
    "loop": "Passes of the loop at {}. Their count is approximate.",
    "time": "None found, so memory is judged against time. leakrepro.step() marks them.",
}
_FREED_LAYERS = {
    layers.LIVE: "live",
    layers.ANON: "resident",
    layers.GPU_ALLOCATED: "GPU",
    layers.GPU_RESERVED: "GPU reserved",
}


def setup(record: Record) -> str:
    settings = record.settings
    device = ", ".join(gpu.name for gpu in record.machine.gpus) or settings.device.upper()
    threads = [plural(settings.threads, "thread")] if settings.threads else []
    versions = [f"{name} {version}" for name, version in record.versions.items()]
    seed = [] if settings.seed is None else [f"seed {settings.seed}"]
    return ", ".join([device, *threads, *seed, *versions])


def seconds_per_step(record: Record) -> float | None:
    """Return the mean time of a step after warm-up. It is a mean so that occasional recompiling counts."""
    samples, warmup = record.samples, record.verdict.warmup_steps or 1
    times = [
        seconds
        for step, seconds in zip(samples.step, samples.step_seconds, strict=True)
        if seconds is not None and step > warmup
    ]
    if times or record.step_source != "loop":
        return statistics.fmean(times) if times else None
    rows = [row for row in zip(samples.step, samples.seconds, strict=True) if row[0] >= warmup]
    if not rows:
        return None
    (first_step, start), (last_step, end) = rows[0], rows[-1]
    return (end - start) / (last_step - first_step) if last_step > first_step else None


def facts(record: Record) -> list[tuple[str, str]]:
    """Return everything to say beside the verdict's own sentence, as labelled rows."""
    died_at_once = record.first_step and record.verdict.label == "oversized"
    rows = [
        ("Ended", record.ending),
        ("Throttled", cgroup.throttling(record)),
        ("Uncaught", " ".join(f"{error.rstrip('.')}." for error in record.uncaught)),
        ("Decided by", _deciding_part(record)),
        *diagnosis.facts(record),
        ("Accounts", "\n".join(accounts.lines(record.accounts))),
        ("Follows", _followed(record)),
        ("Other phases", _other_parts(record)),
        ("Workers", _workers(record)) if _workers(record) else ("Processes", _processes(record)),
        ("Descriptors", _descriptors(record)),
        ("Threads", _threads(record)),
        ("Time left", _time_left(record)),
        ("Note", expectation(record)),
        ("Example", diagnosis.example(record)),
        ("Freed", releases(record)),
        ("Phases", _phases(record.phases)),
        ("Peak", _peak(record)),
        ("Cgroup", cgroup.use(record)),
        ("Steps", "" if died_at_once else _STEP_SOURCES.get(record.step_source, "").format(record.step_site)),
        ("Run", _duration(record)),
        ("Environment", record.built_environment.description if record.built_environment else ""),
        ("Allocations", (record.recorder_problem or "") if record.verdict.label != "stable" else ""),
        *(("Warning", warning) for warning in record.warnings),
    ]
    return [row for row in rows if row[1]]


def verdicts(record: Record) -> list[tuple[str, Verdict]]:
    """Return the verdicts. Where there are two, each comes with the name of its memory."""
    if record.gpu_verdict and record.host_verdict:
        number = record.gpu_verdict.gpu
        return [("GPU" if number is None else f"GPU {number}", record.gpu_verdict), ("Host", record.host_verdict)]
    return [("", record.verdict)]


def _name_part(part: PartVerdict) -> str:
    steps = f" ({plural(part.steps, 'step')})" if part.steps else ""
    if part.role == "worker":
        return f"the worker process {part.pid}"
    kind = "script" if part.role == "script" else f"{part.role} phase"
    return f"the {kind} at {part.where or 'an unknown line'}{steps}"


def _deciding_part(record: Record) -> str:
    part = next((part for part in record.parts if part.decides), None)
    if part is None or (part.role == "main" and all(other.role in ("main", "worker") for other in record.parts)):
        return ""
    if record.verdict.label == "oversized" and any(other.role == "later" for other in record.parts):
        return ""  # it ran out after that part
    name, leaking = _name_part(part), [other for other in record.parts if other.verdict.label == "leak"]
    peers = sum(other.role == "worker" for other in leaking) - 1 if part.role == "worker" else 0
    return f"{name[0].upper()}{name[1:]}." + (f" The rate is its own, and {peers} more leak too." if peers > 0 else "")


def _other_parts(record: Record) -> str:
    def describe(part: PartVerdict) -> str:
        verdict = part.verdict
        if part.loads and verdict.label != "stable":
            grew = format_size(verdict.growth_bytes or 0)
            return f"{_name_part(part)} grew by {grew}, taken as loading because later work reads `{part.loads}`"
        return f"{_name_part(part)}: {verdict.label}" + (f", {verdict.pace}" if verdict.label == "leak" else "")

    others = [part for part in record.parts if not (part.decides or part.serves) and part.role != "worker"]
    text = "; ".join(map(describe, others)) if _deciding_part(record) else ""
    return text and f"{text[0].upper()}{text[1:]}."


def _workers(record: Record) -> str:
    """Describe a server's workers, one on each line."""

    def describe(part: PartVerdict) -> str:
        verdict, found = part.verdict, part.diagnosis or Diagnosis()
        rate = pace(record, verdict) if verdict.label == "leak" else ""
        facts = [verdict.label, rate, found.route, found.holder, diagnosis.place(record, found.file, None, found.line)]
        return f"pid {part.pid}, {plural(part.steps, 'request')}: {', '.join(filter(None, facts))}"

    workers = [part for part in record.parts if part.serves]
    return "\n".join(map(describe, workers)) if len(workers) > 1 else ""


def _followed(record: Record) -> str:
    unit = "second" if record.step_source == "time" else "step"

    def describe(follows: Follows) -> str:
        if follows.counter.endswith(" bytes"):
            return f"{follows.counter} ({format_size(follows.per_step)} a {unit})"
        rate = format_number(round(follows.per_step, 2))
        return f"{follows.counter} ({rate} a {unit}, {format_size(follows.bytes_each)} each)"

    return "" if record.verdict.label == "oversized" else "; ".join(map(describe, record.verdict.follows[:3]))


def _processes(record: Record) -> str:
    """Name the processes that grow, and count the rest."""
    pids = {process.pid for process in record.processes}
    growing = []
    for process in record.processes:
        verdict = record.process_verdicts.get(process.pid)
        if verdict and verdict.label != "stable" and (verdict.label == "leak" or (verdict.growth_bytes or 0) >= MIB):
            name = process.name if process.rank is None else f"rank {process.rank}"
            parent = f", child of {process.parent}" if process.parent in pids and process.rank is None else ""
            amount = verdict.pace if verdict.label == "leak" else f"grew {format_size(verdict.growth_bytes or 0)}"
            label = "" if verdict.label == "inconclusive" else f"{verdict.label}, "
            growing.append(f"{name} (pid {process.pid}{parent}): {label}{amount}")
    if not record.process_verdicts or (not growing and record.verdict.label == "stable"):
        return f"{len(pids)}, measured together" if pids else ""
    rest = len(pids) - len(growing)
    if not rest:
        return "; ".join(growing)
    others = "the other" if growing else "any of the"
    return "; ".join([*growing, f"no growth seen in {others} {rest}"])


def _descriptors(record: Record) -> str:
    leak = (record.host_verdict or record.verdict).descriptors
    if leak is None:
        return ""
    left = plural(float(f"{leak.left:.2g}"), "step") if leak.unit == "step" else format_duration(leak.left)
    return f"At {leak.pace}, it reaches the limit of {leak.limit:,} open files in about {left}."


def _threads(record: Record) -> str:
    verdict = record.host_verdict or record.verdict
    leak = verdict.threads
    return f"It also leaks {leak.pace}: {leak.running:,} are running." if leak and verdict.leaks_memory else ""


def _time_left(record: Record) -> str:
    verdict = record.verdict
    if record.diagnosis.cause in ("open-descriptors", "threads"):
        return ""
    if verdict.label == "leak" and verdict.bound_bytes and verdict.limit_bytes is None:
        counter = next(follows.counter for follows in verdict.follows if follows.counter in record.counter_limits)
        most = format_number(record.counter_limits[counter])
        return f"It stops at about {format_size(verdict.bound_bytes)}, once there are {most} {counter}."
    steps = None if verdict.steps_to_limit is None else plural(float(f"{verdict.steps_to_limit:.2g}"), "step")
    time = None if verdict.seconds_to_limit is None else format_duration(verdict.seconds_to_limit)
    if not (steps or time):
        return ""
    ceiling = format_size(record.ceiling_bytes or 0)
    if verdict == record.gpu_verdict:
        limit = "fills the GPU"
    elif record.ceiling_bytes == record.settings.memory_limit_bytes:
        limit = f"reaches the {ceiling} limit"
    else:
        limit = f"fills the {ceiling} available"
    when = f"{steps} ({time})" if steps and time else steps or time
    if record.planned_steps and record.steps + (verdict.steps_to_limit or 0) > record.planned_steps > 0 and steps:
        end = f"Its loop ends at about step {max(record.planned_steps, record.steps):,}"
        return f"{end}, before the process {limit}. That would take another {steps}."
    assumption = "" if verdict.bound_bytes else _assumption(record)
    return f"If it goes on at this rate, the process {limit} in about {when}. {assumption}".strip()


def early_warning(record: Record) -> str:
    holder, place = record.diagnosis.holder, diagnosis.line(record)
    blame = f" `{holder}` keeps growing{f', at {place}' if place else ''}." if holder else ""
    if record.planned_steps:
        outlook = (
            f"This job is on course to run out of memory before its loop ends, at about step {record.planned_steps:,}."
        )
    else:
        outlook = (
            "Unless it ends sooner, this job is on course to run out of memory. How long it will run is not known."
        )
    return f"{outlook} It grows by {pace(record, record.verdict)}. {_time_left(record)}{blame}"


def pace(record: Record, verdict: Verdict) -> str:
    return verdict.pace.replace("a step", "a request") if record.step_source == "requests" else verdict.pace


def _assumption(record: Record) -> str:
    """Return a caveat for the time left, if this kind of growth often ends by itself."""
    if record.diagnosis.cause in ("recompilation", "retracing"):
        return "That assumes that it never stops compiling. If it has a fixed set of shapes, it stops after the last."
    if record.diagnosis.cause in ("framework-cache", "native-memory") or "<cache>" in (record.diagnosis.holder or ""):
        return "If this is a cache, it stops once its inputs repeat or it is full."
    return ""


def expectation(record: Record) -> str:
    """Say how the verdict relates to what the scenario expects. The scenario's note is shown only if they agree."""
    scenario, label = record.scenario, record.verdict.label
    if scenario is None or record.outcome not in MEASURED_OUTCOMES or label == "inconclusive":
        return ""
    then = scenario.expect_reported
    if scenario.expect == "stable" and then not in (None, "stable"):
        reported = ", ".join(f"{name} {version}" for name, version in scenario.reported_versions.items())
        if label == then:
            return "This reproduces the report."
        if label == scenario.expect:
            when = f"; it was reported on {reported}" if reported else ""
            return f"No longer reproduces on these versions{when}. {scenario.note}".strip()
    if label == then != scenario.expect:
        return ""
    if scenario.expect in (None, label):
        return " ".join(scenario.note.split())
    return f"With its own settings, this variant is expected to be: {scenario.expect}."


def releases(record: Record) -> str:
    def amounts(freed: dict[str, int]) -> str:
        sizes = [f"{format_size(freed[key])} {name}" for key, name in _FREED_LAYERS.items() if freed.get(key, 0) >= MIB]
        return ", ".join(sizes) or "under 1 MiB"

    return "; ".join(
        f"{_ACTIONS.get(release.action, release.action)}: {amounts(release.freed)}" for release in record.releases
    )


def _phases(phases: list[Phase]) -> str:
    by_name = defaultdict(list)
    for phase in phases:
        by_name[phase.name].append(phase)
    parts = []
    for name, group in by_name.items():
        last = group[-1]
        details = ["unfinished" if last.seconds is None else format_duration(last.seconds)]
        for key, value in last.notes.items():
            is_size = key.endswith("_bytes") and not isinstance(value, str)
            details.append(f"{key.removesuffix('_bytes')} {format_size(float(value)) if is_size else value}")
        times = f" {len(group)} times, last" if len(group) > 1 else ""
        parts.append(f"{name}{times} after step {last.step:,} ({', '.join(details)})")
    return "; ".join(parts)


def _peak(record: Record) -> str:
    parts = [_host_peak(record, record.peak_bytes)] if record.peak_bytes else []
    if record.gpu_peak_bytes:
        parts.append(f"{format_size(record.gpu_peak_bytes)} in use in the GPU's allocator")
    if record.gpu_driver_peak_bytes:
        parts.append(f"{format_size(record.gpu_driver_peak_bytes)} on the GPU by the driver's count")
    if pinned := max(record.samples.readings(layers.PINNED, highs=True)[1], default=0):
        parts.append(f"{format_size(pinned)} of the host's memory is pinned")
    if record.reference:
        parts.append(f"the {record.reference.name} is {format_size(record.reference.bytes)}")
    return "; ".join(parts)


def _host_peak(record: Record, peak: int) -> str:
    """Describe the host's peak.

    It says what the figure covers, where another figure on the screen would seem to contradict it.
    """
    text = f"{format_size(peak)} resident" + (", in all processes together" if record.processes else "")
    limit = record.settings.memory_limit_bytes
    if limit is None or peak <= limit or record.exhausted == "cpu":
        return text
    text += f". That is above the limit of {format_size(limit)}, which "
    files = record.mapped_file_bytes
    if peak - files <= limit:
        return f"{text}does not count the {format_size(files)} of libraries' code and other mapped files"
    return f"{text}is enforced on a timer, and so can miss a brief peak"


def _duration(record: Record) -> str:
    if record.step_source == "time":
        return format_duration(record.seconds)
    noun = "request" if record.step_source == "requests" else "step"
    text = f"{plural(record.steps, noun)} in {format_duration(record.seconds)}"
    step_time, warmup = seconds_per_step(record), record.verdict.warmup_steps
    if step_time is not None and warmup is not None:
        text += f"; {format_duration(step_time)} a step after {plural(warmup, 'step')} of warm-up"
    return text
