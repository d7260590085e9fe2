"""Growth under no path: inside one object of an extension type, or in objects that only native code refers to."""

import re

from leakrepro.analysis import lines
from leakrepro.analysis.case import Case, with_line
from leakrepro.analysis.holders import MOST
from leakrepro.record import layers
from leakrepro.record.inspection import Contents
from leakrepro.record.model import Diagnosis
from leakrepro.units import format_size


def inside_one_object(case: Case) -> Diagnosis | None:
    """The line that allocates the growth calls a method of one of the user's objects of an extension type."""
    blame = lines.line_of_allocation(case.traces(case.pid), layers.LIVE, case.rise_of(layers.LIVE))
    code = case.inspection.code.get(blame.site.file, {}).get(blame.site.line, "") if blame else ""
    kinds = {name: kind for look in case.looks(case.pid) for name, kind in look.extensions.items()}
    called = [name for name in kinds if re.search(rf"(?<![\w.]){re.escape(name)}\.\w+\(", code)]
    if len(called) != 1:
        return None
    evidence = (
        f"As much as grew is allocated in a call on `{called[0]}` ({kinds[called[0]]}), "
        "which can keep memory where Python cannot see it."
    )
    fix = "Close it or make it anew now and then, or have it write to a file."
    found = Diagnosis(cause="native-memory", holder=called[0], evidence=[evidence], fix=fix)
    return with_line(case.inspection, found, blame, "It grows")


def kept_by_native_code(case: Case) -> Diagnosis | None:
    looks = [look for look in case.looks(case.pid) if look.anchored]
    if len(looks) < 2:
        return None
    first, last = next((look for look in looks[:-1] if look.seconds > case.span[0]), looks[-2]), looks[-1]
    earlier = {(each.file, each.kind): each.contents for each in first.anchored}
    pairs = [(earlier.get((each.file, each.kind), Contents()), each) for each in last.anchored]
    before, kind = max(pairs, key=lambda pair: pair[1].contents.size - pair[0].size)
    after, measured = kind.contents, case.rise(first.seconds, last.seconds)
    gained = after.size - before.size
    if not 0 < MOST * measured <= gained or after.length <= before.length or measured < case.rise(*case.span) / 10:
        return None
    evidence = [
        f"{after.length - before.length:,} more of `{kind.kind}` keep {format_size(gained)}, of the "
        f"{format_size(measured)} measured.",
        "No variable was seen to reach them, so the interpreter or an extension keeps them, as atexit does callbacks.",
    ]
    found = Diagnosis(
        cause="retained-arrays" if after.buffers - before.buffers >= MOST * gained else "python-objects",
        evidence=evidence,
        fix="Register it once, outside the loop, or unregister it when it is done with.",
    )
    blame = lines.Blame(kind.passed_at[0], seen=False) if len(kind.passed_at) == 1 else None
    return with_line(case.inspection, found, blame, "They are handed over")
