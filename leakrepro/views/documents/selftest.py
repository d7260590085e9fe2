"""The report of `selftest`, to be pasted into an issue."""

from leakrepro.record.selftest import Check, SelfTest
from leakrepro.units import format_duration
from leakrepro.views.documents import markdown


def check_line(check: Check) -> str:
    return f"{check.result:<8}{check.framework}, {check.case}: {'; '.join(check.details)}"


def tally(result: SelfTest) -> str:
    counts = ", ".join(f"{result.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped"))
    return f"{counts}, in {format_duration(result.seconds)}."


def selftest_report(result: SelfTest) -> str:
    machine = result.machine
    setting = []
    if machine:
        setting.append(f"{machine.system}, {machine.libc}")
        setting += [gpu.label for gpu in machine.gpus]
    setting.append(", ".join(map(" ".join, {"leakrepro": result.leakrepro, **result.versions}.items())))
    rows = [(check.framework, check.case, check.result, "; ".join(check.details)) for check in result.checks]
    logs = [
        markdown.details(f"{check.framework}, {check.case}", markdown.fence(check.log_tail))
        for check in result.checks
        if check.log_tail
    ]
    parts = [
        f"# leakrepro selftest on the {result.device.upper()}",
        tally(result),
        "\n".join(f"- {markdown.inline(line)}" for line in setting),
        markdown.table(["Framework", "Case", "Result", "Measured"], rows),
        *logs,
    ]
    return "\n\n".join(parts) + "\n"
