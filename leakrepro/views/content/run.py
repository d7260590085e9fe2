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
        command=repeating_arguments(record),
    )


def repeating_arguments(record: Record, is_here: bool = False) -> list[str]:
    """Return the arguments that repeat the run.

    Unless they are for the machine where it ran, they leave out its interpreter, its limits and its scenario files.
    """
    settings, workload = record.settings, record.workload
    options = [f"--steps={settings.steps}"] if settings.steps else []
    if settings.device == "gpu":
        options.append("--device=gpu")
    elif is_here and workload.is_command and record.environment.get("CUDA_VISIBLE_DEVICES") == "":
        options.append("--device=cpu")
    if settings.explain:
        options.append("--explain")
    if (record.exhausted == "cpu" or is_here) and settings.memory_limit_bytes:
        options.append(f"--memory-limit={round(settings.memory_limit_bytes / MIB)}MiB")
    if is_here and settings.timeout_seconds:
        options.append(f"--timeout={settings.timeout_seconds:g}")
    if is_here and settings.python and not record.built_environment:
        options.append(f"--python={settings.python}")
    options += [f"--mine={package}" for package in settings.mine]
    options += [f"--env={name}={value}" for name, value in settings.env.items()]
    if record.built_environment:
        options += record.built_environment.flags
    if workload.is_command:
        return ["watch", *options, "--", *workload.argv]
    file = record.scenario.path if record.scenario and is_here else None
    if not (workload.is_builtin or file):
        return []
    if settings.seed:
        options.append(f"--seed={settings.seed}")
    if settings.threads not in (None, 1):
        options.append(f"--threads={settings.threads}")
    return ["run", file or workload.name, *workload.arguments, *options]
