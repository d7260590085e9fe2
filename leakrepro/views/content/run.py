"""One run, as any format can draw it."""

from leakrepro.record.model import Record
from leakrepro.units import MIB
from leakrepro.views.content.curves import panels
from leakrepro.views.content.result import Result


def run_result(record: Record) -> Result:
    return Result(
        document=record,
        title=record.workload.label,
        conclusion=f"{record.verdict.label.capitalize()}: {record.verdict.reason}",
        figures=[panel.figure for panel in panels(record)],
        records=[record],
        command=_command(record),
    )


def _command(record: Record) -> list[str]:
    """Return the arguments that repeat the run.

    There are none for a user's scenario file, because the reader does not have that file.
    """
    settings, workload = record.settings, record.workload
    options = [f"--steps={settings.steps}"] if settings.steps else []
    if settings.device == "gpu":
        options.append("--device=gpu")
    if settings.explain:
        options.append("--explain")
    if record.exhausted == "cpu" and settings.memory_limit_bytes:
        options.append(f"--memory-limit={round(settings.memory_limit_bytes / MIB)}MiB")
    options += [f"--env={name}={value}" for name, value in settings.env.items()]
    if record.built_environment:
        options += record.built_environment.flags
    if workload.is_command:
        return ["watch", *options, "--", *workload.argv]
    if not workload.is_builtin:
        return []
    if settings.seed:
        options.append(f"--seed={settings.seed}")
    if settings.threads not in (None, 1):
        options.append(f"--threads={settings.threads}")
    return ["run", workload.name, *workload.arguments, *options]
