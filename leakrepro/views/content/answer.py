"""The answer that leads a run's summary: what leaks, where, how fast, and what to do."""

from typing import NamedTuple

from leakrepro.record.model import Label, Record, Verdict
from leakrepro.views.content import summary

_ANSWERING = (
    "Ended", "Uncaught", "Cause", "Route", "Holder", "Contents", "Line", "Allocated at", "Library", "Created at",
    "Usual fix", "Second cause", "Notebook", "Time left", "Note", "Throttled",
)  # fmt: skip


class Headline(NamedTuple):
    label: Label
    lead: str  # such as "LEAK" or "GPU 1 LEAK"
    sentence: str


class Answer(NamedTuple):
    headlines: list[Headline]  # one for each memory that was judged
    facts: list[tuple[str, str]]  # what the reader acts on
    details: list[tuple[str, str]]  # the evidence, and all the rest


def answer_of(record: Record) -> Answer:
    headlines, details = [], []
    for memory, verdict in summary.verdicts(record):
        sentence = verdict.reason
        if verdict == record.verdict and _is_plain_leak(verdict):
            sentence = _leak_in_short(record)
            details.append(("Measured", verdict.reason))
        headlines.append(Headline(verdict.label, f"{memory} {verdict.label.upper()}".strip(), sentence))
    # The short sentence has named the cause, so the evidence for it can wait.
    postponed = ("Cause",) if details and record.diagnosis.cause else ()
    facts: list[tuple[str, str]] = []
    for label, text in summary.facts(record):
        is_answer = label.strip() in _ANSWERING and label not in postponed
        (facts if is_answer else details).append((label, text))
    return Answer(headlines, facts, details)


def _is_plain_leak(verdict: Verdict) -> bool:
    """Return whether the verdict is a leak of memory, and not a buffer that will outgrow the limit.

    Such a buffer has a sentence of its own, which says so.
    """
    return verdict.leaks_memory and bool(verdict.pace) and verdict.limit_bytes is None


def _leak_in_short(record: Record) -> str:
    diagnosis, pace = record.diagnosis, summary.pace(record, record.verdict)
    sentence = f"Memory grew by {pace}, and then ran out." if record.exhausted else f"Memory grows by {pace}."
    if record.shm:
        sentence = f"Memory grew by {pace}, and then /dev/shm was full."
    if diagnosis.cause:
        certainty = "confirmed" if diagnosis.confirmed else "suspected"
        sentence += f" The {certainty} cause: {diagnosis.cause.replace('-', ' ').replace('python', 'Python')}."
    return sentence
