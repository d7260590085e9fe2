"""A diagnosis in sentences."""

import string
from collections.abc import Sequence
from typing import Any

from leakrepro.analysis.diagnosis.causes import Blame, Fact, Finding, Ground
from leakrepro.analysis.diagnosis.diagnose import RULE_SETS, Conclusion
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.messages import peak, remedies
from leakrepro.messages.advice import advise, hint_at_mine
from leakrepro.messages.places import Place, Places
from leakrepro.messages.server import describe_route
from leakrepro.messages.verdict import position
from leakrepro.record.diagnosis import Diagnosis, Example
from leakrepro.record.inspection import Holder, Site
from leakrepro.units import format_number, format_size, how_often, plural

# The sentences of facts that several rules share. After a colon stands the way to write the value: see _Formatter.
_SHARED = {
    "gains": "{holder} accounts for {share:share} of the growth.{entries:entries}",
    "graph": "That is autograd's graph, which gains {nodes:nodes}.",
    "views": "On average each array is a view of {shown:size} that keeps a buffer of {pinned:size} alive.",
    "chain": "It is the start of a chain, in which each object keeps the next through `.{link}`.",
    "also-growing": "Also growing: {paces:paces}.",
    "spread": "It is spread over {paces:paces}.",
    "mostly-field": "Of its size, {share:share} is `{field.path}`: {field.bytes:size}{field.shape:shape}.",
    "outlasts": "It is still there after `{variable}` has been made anew, so all such objects share it.",
    "guess": "No line was seen to add to it, though {site} may.",
    "rest-unknown": "The other {share:.0%} of the growth was not explained.",
    "retained": "Without it, {share:share} of that would be freed.",
    "shared": "Something else keeps most of the same objects, so emptying it alone may not free them.",
    "set-up": "No line was seen to add to it. In the source, it is created at {site}.",
    "has-limit": "It has {fill.entries:,} of at most {fill.capacity:,} entries.",
    "preallocated": "It was allocated up front, and {size:size} of it has not been written to yet.",
    "mapped": "New address space was mapped, while malloc's heap did not grow with it.",
    "levelled-off": "None is needed unless this level is too high; then keep less in it.",
    "lost-references": "No container was seen to keep them, so an extension may be losing references. Try the "
    "newest release of the library that this line calls.",
}
SENTENCES = _SHARED | {kind: text for rule_set in RULE_SETS for kind, text in rule_set.sentences.items()}
# The verb for a blamed line, for the causes where no holder grows on it.
_ON_THE_LINE = {
    "garbage-cycles": "They are made",
    "copy-on-write": "It is built",
    "threads": "They are started",
    "native-cycle": "They are made",
    **dict.fromkeys(("recompilation", "retracing"), "That happens"),
    **dict.fromkeys(("native-memory", "outside-malloc", "framework-cache"), "It is allocated, and not freed,"),
}
# The sentence for each ground that has its own. For other grounds, the sentence depends on the cause.
_BY_GROUND = {
    Ground.DRAINS: "A library's own thread adds to it faster than {site} takes from it.",
    Ground.FILLS: "That is put into its entries at {site}.",
    Ground.KEEPS: "That happens during the call at {site}.",
    Ground.KEEPER_ALLOCATES: "The library that keeps it allocates the memory during the call at {site}.",
    Ground.CREATES: "In the source, it is created at {site}.",
    Ground.CLOSES: "In the source, the cycle is closed at {site}.",
    Ground.SURROUNDS: "It all grows during the call at {site}.",
    Ground.ONLY_ALLOCATES: "No line was seen to add to it, but the memory is allocated at {site}.",
    Ground.TOUCHES: "The pool's new pages are first written to at {site}. That line may only make temporaries, if "
    "another line keeps the space that they leave.",
}
_CAVEATS = {
    Ground.IN_SOURCE: " (found in the source, not seen as it ran)",
    Ground.MENTIONS: " (or in another thread meanwhile)",
}
_NEARLY_ALL = 0.9  # sizes are estimates, so a closer figure would be noise
_OCCASIONAL = 0.5  # entries a step
_RAREST_ENTRIES = 0.005  # a step; a container that gains fewer grows inside its entries


def describe_diagnosis(
    conclusion: Conclusion, evidence: Evidence, places: Places, examples: Sequence[Example | None]
) -> Diagnosis:
    """Put the conclusion into words. `examples` has one item for each finding."""
    words = _Formatter(evidence, places)
    described = zip(conclusion.findings, examples, strict=True)
    first, *others = [_fields_of(finding, example, evidence, words) for finding, example in described]
    first["evidence"] += map(words.sentence, conclusion.doubts)
    return Diagnosis(
        **first,
        ruled_out=list(map(words.sentence, conclusion.ruled_out)),
        traps=[f"{words.sentence(aside.fact)} {words.sentence(aside.fix)}" for aside in conclusion.asides],
        also=[Diagnosis(**fields) for fields in others],
    )


def _fields_of(finding: Finding, example: Example | None, evidence: Evidence, words: "_Formatter") -> dict[str, Any]:
    holder, blame, places = finding.kept_by, finding.blame, words.places
    sentences = list(map(words.sentence, finding.facts))
    if blame and blame.ground is not Ground.AT_PEAK:
        sentences.append(_describe_line(finding, blame, places))
    library = next((line for line in evidence.measurement.library_lines if blame and line.at == blame.library), None)
    code = evidence.code_at(blame.site) if blame else ""
    fix = words.sentence(finding.fix) if finding.fix else advise(finding, evidence.measurement, places, library, code)
    hint = hint_at_mine(finding, evidence.measurement, library)
    place = Place(places.notebook, finding.cell) if finding.cell else places.of(blame.site if blame else None)
    fields = {
        "cause": finding.cause.name or None,
        "bytes": round(finding.bytes) or None,
        "holder": words.sentence(finding.holder) if isinstance(finding.holder, Fact) else finding.holder,
        "holder_class": (holder and holder.owner) or None,
        "contents": list(finding.contents),
        "confirmed": finding.confirmed,
        "evidence": sentences,
        "example": example,
        "code": code or None,
        "fix": f"{fix or finding.cause.fix or ''} {hint}".strip() or None,
    }
    for prefix, where in (
        ("", place),
        ("created_", places.of(finding.created)),
        ("allocated_", places.of(finding.allocated)),
    ):
        fields |= {prefix + name: value for name, value in where._asdict().items()}
    if library:
        fields |= {"library": library.package, "library_version": library.version, "library_code": library.code or None}
        fields |= {"library_file": library.at.file, "library_line": library.at.line}
    if finding.route and evidence.measurement.server:
        fields["route_evidence"] = describe_route(finding.route, evidence.measurement.server)
        if finding.route.route:
            fields |= {"route": finding.route.route.pattern, "route_bytes": round(finding.route.bytes_each)}
    return fields


def _describe_line(finding: Finding, blame: Blame, places: Places) -> str:
    site, caller = places.label(blame.site), blame.caller
    if blame.ground in _BY_GROUND:
        return _BY_GROUND[blame.ground].format(site=site)
    verb = _ON_THE_LINE.get(finding.cause.name, "It grows" if finding.holder else "They are made")
    if caller and caller != blame.site and not places.is_own_magic(caller, blame.site):
        site += f", called from {places.label(caller)}"
    return f"{verb} at {site}{_CAVEATS.get(blame.ground, '')}."


def _introduce(holder: Holder, places: Places) -> str:
    home = f"{holder.function}()" if holder.function else places.name_of(holder.file)
    if holder.path.startswith("<") or (not holder.function and holder.file not in holder.own_files):
        home = ""  # the path begins with a class's or a library's name
    return f"`{holder.path}`{f' in {home}' if home else ''}"


class _Formatter(string.Formatter):
    def __init__(self, evidence: Evidence, places: Places) -> None:
        self._axis, self._unit = evidence.axis, evidence.axis.noun
        self.places = places
        self._fact = Fact("")

    def sentence(self, fact: Fact) -> str:
        self._fact = fact
        return self.vformat(SENTENCES[fact.kind], (), fact.values)

    def format_field(self, value: Any, format_spec: str) -> Any:
        match format_spec:
            case "size":
                return format_size(value)
            case "rate":
                return f"{format_size(value)} a {self._unit}"
            case "number" | "rounded":
                return format_number(round(value) if format_spec == "number" else float(f"{value:.2g}"))
            case "share":
                return "about all" if value >= _NEARLY_ALL else f"{value:.0%}"
            case "often":
                return how_often(value, self._unit)
            case "entries":
                return self._entries(value)
            case "nodes":
                return self._gained(value, "node", "nodes")
            case "paces":
                return ", ".join(f"`{path}` ({self.format_field(pace, 'rate')})" for path, pace in value)
            case "position":
                return position(self._axis, value)
            case "compilations" | "traces" | "cells" | "steps":
                return plural(round(value), format_spec.removesuffix("s"))
            case "function":
                return value or "Code"
            case "examples":
                return ", ".join(value[:3])
            case "shape":
                return f", whose commonest array is {value}" if value else ""
            case "in-cell":
                return f" in cell {value}" if value else ""
            case "held":
                return peak.held(value)
            case "unusual":
                return peak.unlike_the_others(value)
            case "remedy":
                return remedies.first_advice(value)
            case "no-batch-fits":
                return remedies.no_batch_fits(value)
            case "to-come":
                return remedies.to_come(value)
        if isinstance(value, Site):
            return self.places.label(value)
        return _introduce(value, self.places) if isinstance(value, Holder) else format(value, format_spec)

    def _entries(self, pace: float) -> str:
        if pace < _RAREST_ENTRIES:
            return ""
        entry_kind = getattr(self._fact.values.get("holder"), "entry_kind", "")
        kind = f" ({entry_kind})" if entry_kind else ""
        sentence = f" It gains {self._gained(pace, f'entry{kind}', f'entries{kind}')}"
        # A leak at each evaluation, say, is easier to recognise by its own size than by its average over the steps.
        size = self._fact.values.get("size")
        if self._fact.kind == "gains" and pace <= _OCCASIONAL and isinstance(size, float):
            sentence += f", and {format_size(size / pace)} each time"
        return f"{sentence}."

    def _gained(self, pace: float, one: str, many: str) -> str:
        count = float(f"{pace:.2g}")
        if count >= 1.5:
            return f"{format_number(count)} {many} a {self._unit}"
        return f"1 {one} {how_often(min(1, pace), self._unit)}"
