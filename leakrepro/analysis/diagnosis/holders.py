"""From suspects to findings: what each keeps, what is inside it, and where it grows. Several rules use this."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Basis, Cause, Fact, Finding
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.locate import creating_line, locate, outlasts_its_variable
from leakrepro.analysis.diagnosis.prefixes import common_prefix, is_inside, renamed, variable_of
from leakrepro.analysis.diagnosis.suspects import Suspect, leading
from leakrepro.record.diagnosis import Content
from leakrepro.record.inspection import Field, Holder

MOST_CONTENTS = 5


def held_by(evidence: Evidence, suspects: Sequence[Suspect]) -> Iterator[Finding]:
    """One finding for each leak."""
    # Compiled code is kept in variables too, so beside it only arrays' data counts.
    total = "buffers" if evidence.compile_counter else None
    for group in _by_leak(evidence, leading(suspects, evidence.on_gpu, total)):
        share = sum(suspect.share(evidence.on_gpu, total) for suspect in group)
        yield _finding_of(evidence, group, share * evidence.size)


def _by_leak(evidence: Evidence, suspects: Sequence[Suspect]) -> list[list[Suspect]]:
    """Group the suspects by leak. Paths from one variable are one leak, unless they grow on different lines."""
    groups: dict[object, list[Suspect]] = {}
    first_lines: dict[object, object] = {}
    for index, suspect in enumerate(suspects):
        if any(_share_bytes(suspect.holder, larger.holder) for larger in suspects[:index]):
            continue
        family = variable_of(suspect.holder), kind_of(evidence, suspect)[0]
        blame = locate(evidence, suspect)
        line = blame.site if blame and not blame.is_guess else first_lines.get(family)
        first_lines.setdefault(family, line)
        groups.setdefault((family, line), []).append(suspect)
    return list(groups.values())


def _share_bytes(one: Holder, other: Holder) -> bool:
    is_nested = is_inside(one.path, other.path) or is_inside(other.path, one.path)
    return is_nested and variable_of(one) == variable_of(other)


def _finding_of(evidence: Evidence, group: list[Suspect], size: float) -> Finding:
    first, *others = group
    cause, kind_facts = kind_of(evidence, first)
    rates = [(suspect.holder.path, evidence.pace(suspect, suspect.size(evidence.on_gpu))) for suspect in group]
    whole_rate = sum(rate for _, rate in rates)
    prefix = common_prefix(path for path, _ in rates)
    is_spread = bool(prefix) and rates[0][1] < th.TIED * th.MOST * whole_rate
    if is_spread:
        whole = renamed(first.holder, prefix)
        facts = [Fact("gains", holder=whole, entries=0, size=whole_rate, share=size / evidence.size)]
        facts.append(Fact("spread", paces=rates[:4]))
    else:
        facts = [gains(evidence, first)]
        if others:
            facts.append(Fact("also-growing", paces=rates[1:4]))
    facts += kind_facts
    if first.holder.link:
        facts.append(Fact("chain", link=first.holder.link))
    retained = first.retained_share()
    confirmed = retained is not None and retained >= th.MOST
    if retained is not None:
        facts.append(Fact("retained" if confirmed else "shared", share=min(1, retained)))
    is_brief = first.measured < th.SOME * evidence.size
    finding = Finding(
        cause,
        size,
        Basis.OBJECTS,
        tuple(facts),
        confirmed=confirmed,
        fix=fix_if_level(evidence, cause),
        is_brief=is_brief,
    )
    finding = at_holder(evidence, finding, first)
    if not is_spread:
        return finding
    parts = [Content(path=suspect.holder.path, bytes=suspect.holder.after.size) for suspect in group[:MOST_CONTENTS]]
    return finding._replace(holder=prefix, kept_by=whole, contents=tuple(parts), main_field=None)


def gains(evidence: Evidence, suspect: Suspect, kind: str = "gains") -> Fact:
    entries = evidence.pace(suspect, suspect.gained("length"))
    size = evidence.pace(suspect, suspect.size(evidence.on_gpu))
    return Fact(kind, holder=suspect.holder, entries=entries, size=size, share=suspect.share(evidence.on_gpu))


def at_holder(evidence: Evidence, finding: Finding, suspect: Suspect) -> Finding:
    """The finding, with the suspect as its holder."""
    holder, facts = suspect.holder, list(finding.facts)
    blame = locate(evidence, suspect, is_what_was_allocated=finding.cause is not causes.FRAGMENTATION)
    created = creating_line(evidence, holder)
    fields = _largest_fields(holder) if finding.basis is Basis.OBJECTS else []
    main_field = fields[0] if fields and _is_most_of_each_entry(fields[0], holder) else None
    if main_field:
        facts.append(Fact("mostly-field", field=main_field, share=main_field.bytes / holder.after.size))
    if holder.is_foreign and outlasts_its_variable(evidence, holder):
        facts.append(Fact("outlasts", variable=variable_of(holder)[2]))
    elif blame is None and len(holder.assigned_at) == 1:
        facts.append(Fact("set-up", site=holder.assigned_at[0]))
    return finding._replace(
        holder=holder.path,
        kept_by=replace(holder, before=suspect.sightings[0].before),
        blame=blame,
        created=created,
        contents=tuple(Content(path=field.path, bytes=field.bytes, shape=field.shape) for field in fields),
        main_field=main_field,
        facts=tuple(facts),
    )


def _largest_fields(holder: Holder) -> list[Field]:
    """The largest fields of the holder's entries. A dict is replaced by its key, if one key has nearly all of it."""
    fields = []
    for field in holder.fields[:MOST_CONTENTS]:
        is_one_key = bool(field.fields) and field.fields[0].bytes >= th.NEARLY_ALL * field.bytes
        if field.bytes > 0:
            fields.append(field.fields[0] if is_one_key else field)
    return sorted(fields, key=lambda field: -field.bytes)


def _is_most_of_each_entry(field: Field, holder: Holder) -> bool:
    return len(holder.fields) > 1 and field.bytes >= th.NEARLY_ALL * holder.after.size


def kind_of(evidence: Evidence, suspect: Suspect) -> tuple[Cause, list[Fact]]:
    size, fill = suspect.gained("size"), suspect.holder.fill
    if evidence.verdict.label == "plateau" and evidence.verdict.bound_bytes and (fill or suspect.filled > size):
        left = Fact("has-limit", fill=fill) if fill else Fact("preallocated", size=suspect.holder.after.untouched)
        return causes.FILLING_BUFFER, [left]
    arrays, buffers, shown, nodes = map(suspect.gained, ("arrays", "buffers", "shown", "graph_nodes"))
    if nodes > 0 and suspect.gained("graph_bytes") >= th.MOST * size:
        return causes.RETAINED_GRAPH, [Fact("graph", nodes=evidence.pace(suspect, nodes))]
    if arrays > 0 and buffers >= th.MOST * size and shown < th.MOST * buffers:
        return causes.PINNED_VIEWS, [Fact("views", shown=max(0, shown) / arrays, pinned=buffers / arrays)]
    is_arrays = buffers >= th.MOST * size or arrays * th.SMALL_ARRAY >= size
    return causes.RETAINED_ARRAYS if is_arrays else causes.PYTHON_OBJECTS, []


def fix_if_level(evidence: Evidence, cause: Cause) -> Fact | None:
    is_level = evidence.verdict.label == "plateau" and cause in (causes.PYTHON_OBJECTS, causes.RETAINED_ARRAYS)
    return Fact("levelled-off") if is_level else None
