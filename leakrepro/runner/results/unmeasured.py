"""Detect a command that ended well although its job was not measured: the job ran elsewhere, or died unnoticed."""

import os
import re
import shlex
from collections.abc import Sequence

from leakrepro.record.model import CommandRun, Measurement
from leakrepro.runner import linux
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.units import plural

_LAUNCHER = re.compile(
    r"(?:^|[;&|] *|-c |exec )(?:\S*/)?(srun|sbatch|qsub|bsub|ssh|docker|podman|kubectl|systemd-run|ray job) "
)
_PYTHON_COMMAND = re.compile(r"(?<!\S)(?:\S*/)?(?:python[\d.]*t?|torchrun)(?: +-\S+)* +(\S+\.py)(?!\S)")
IDLE_SHARE = 0.02  # A launcher that only waits uses less than this share of a core.
SURELY_SEEN_SECONDS = 3  # The tree is listed more often than this, so a process in it that lives this long is seen.


def launcher_in(argv: Sequence[str]) -> str | None:
    """Return the name of a program in the command that starts its job outside our process tree, as `srun` does."""
    found = _LAUNCHER.search(" ".join(argv))
    return found[1] if found else None


def why_unmeasured(run: EndedRun, command: CommandRun, mains: Sequence[Measurement]) -> str | None:
    if run.ending.outcome != "completed" or run.exit.exit_code is None:  # An attached job has no exit status.
        return None
    if _ran_elsewhere(run, command, mains):
        return _describe_ran_elsewhere(command.argv)
    dead = next((main for main in mains if _has_died(run, main)), None)
    return None if dead is None else _describe_death(run, dead)


def _ran_elsewhere(run: EndedRun, command: CommandRun, mains: Sequence[Measurement]) -> bool:
    supervisor, reporters = run.supervisor, run.supervisor.collector.reporters
    if not reporters:
        is_idle = run.exit.cpu_seconds is not None and run.exit.cpu_seconds < IDLE_SHARE * supervisor.seconds
        is_python = _PYTHON_COMMAND.match(" ".join(command.argv))  # Python that loaded no probe may be idle.
        return (is_idle and not is_python) or launcher_in(command.argv) is not None
    for main in mains:
        times = main.samples.seconds
        if main.pid not in supervisor.tree.ever_seen and times and times[-1] - times[0] >= SURELY_SEEN_SECONDS:
            return True
    # A launcher that is written in Python has a probe too, but never runs the script that it was given.
    given = _PYTHON_COMMAND.findall(" ".join(command.argv[1:]))
    ran = {os.path.basename(reporter.script.path) for reporter in reporters.values() if reporter.script}
    has_steps = any(main.steps for main in mains)
    return bool(given) and ran.isdisjoint(map(os.path.basename, given)) and not has_steps


def _describe_ran_elsewhere(argv: Sequence[str]) -> str:
    launcher = launcher_in(argv) or os.path.basename(argv[0])
    starts = [index for index in range(1, len(argv)) if _PYTHON_COMMAND.match(" ".join(argv[index:]))]
    if starts and not _PYTHON_COMMAND.match(argv[starts[0]]):
        inside = shlex.join([*argv[: starts[0]], "leakrepro", "check", "--", *argv[starts[0] :]])
    else:
        inside = "LAUNCHER leakrepro check -- python train.py"
    return (
        f"`{launcher}` only waited, or started its job as someone else's child, so no job was measured. "
        f"Run leakrepro where the job runs: {inside}"
    )


def _has_died(run: EndedRun, main: Measurement) -> bool:
    """Whether a script below the command was killed, which shows by its probe having sent no totals.

    Workers run no exit handlers in any case, and a server is ended on purpose, so neither counts.
    """
    collector = run.supervisor.collector
    reporter = collector.reporters.get(main.pid or 0)
    if reporter is None or reporter.has_sent_totals or reporter.is_worker or reporter.routes is not None:
        return False
    if collector.stopping_since is not None or not reporter.script or main.pid == run.exit.pid:
        return False
    return not (main.pid and linux.has_standard_input(main.pid))  # Otherwise it is still running.


def _describe_death(run: EndedRun, main: Measurement) -> str:
    script = run.supervisor.collector.reporters[main.pid or 0].script
    name = os.path.basename(script.path) if script else "The script"
    alone = shlex.join(["python", name, *(script.arguments if script else [])])
    when = f" after about {plural(main.steps, 'step')}" if main.steps else ""
    return (
        f"{name} was killed{when}, or ended without its exit handlers, and the command hid that. To see how it ends, "
        f"put `set -o pipefail` before a pipeline, or run: leakrepro check -- {alone}"
    )
