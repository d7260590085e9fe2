"""The report of `selftest`, to be pasted into an issue."""

from leakrepro.record.selftest import Check, SelfTest
from leakrepro.units import format_duration, format_size
from leakrepro.views.documents import markdown


def check_line(check: Check) -> str:
    return f"{check.result:<8}{check.framework}, {check.case}: {'; '.join(check.details)}"


def tally(result: SelfTest) -> str:
    counts = ", ".join(f"{result.count(each)} {each}" for each in ("passed", "failed", "skipped"))
    return f"{counts}, in {format_duration(result.seconds)}."


def selftest_report(result: SelfTest) -> str:
    machine = result.machine
    gpus = (
        [f"{gpu.name}, {format_size(gpu.total_bytes or 0)}, driver {gpu.driver}" for gpu in machine.gpus]
        if machine
        else []
    )
    setting = [*([f"{machine.system}, {machine.libc}"] if machine else []), *gpus]
    setting.append(", ".join(map(" ".join, {"leakrepro": result.leakrepro, **result.versions}.items())))
    rows = [(each.framework, each.case, each.result, "; ".join(each.details)) for each in result.checks]
    logs = [
        markdown.details(f"{each.framework}, {each.case}", markdown.fence(each.log_tail))
        for each in result.checks
        if each.log_tail
    ]
    parts = [
        f"# leakrepro selftest on the {result.device.upper()}",
        tally(result),
        "\n".join(f"- {markdown.inline(line)}" for line in setting),
        markdown.table(["Framework", "Case", "Result", "Measured"], rows),
        *logs,
    ]
    return "\n\n".join(parts) + "\n"
