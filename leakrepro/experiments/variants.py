"""Which runs a comparison makes, and which of them each is measured against."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from leakrepro.catalog.metadata import DEFAULT_VARIANT
from leakrepro.errors import BadInputError
from leakrepro.record.comparison import Role
from leakrepro.runner.envs.requirements import without_credentials
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options


class Contender(NamedTuple):
    name: str
    role: Role
    workload: Workload
    options: Options
    optional: bool = False  # it needs versions that may not be here
    against: str | None = None


def before_and_after(sides: Mapping[str, Workload], options: Options) -> list[Contender]:
    """Make contenders of two named workloads. The second is taken to be a fix of the first."""
    (old, before), (new, after) = sides.items()
    return [Contender(old, "other", before, options), Contender(new, "fix", after, options, against=old)]


def every_combination(workload: Workload, lists: Mapping[str, Sequence[str]], options: Options) -> list[Contender]:
    """Make a contender for each combination of values, each measured against the first.

    This is for a command, whose knobs have no defaults.
    """
    varied = {name: values for name, values in lists.items() if len(values) > 1}
    if not varied and (other_versions := _environment_name(options)):
        today = Contender("today", "today", workload, _today(options), optional=True, against=other_versions)
        return [Contender(other_versions, "other", workload, options), today]
    if not varied:
        raise BadInputError(
            "One command has nothing to be compared with. Give a knob's values, as in "
            "`compare cache=on,off -- python train.py --cache {cache}`, or --commits A B, or --before and --after."
        )
    combinations = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    names = [" ".join(f"{name}={value}" for name, value in values.items()) for values in combinations]
    return [
        Contender(name, "other", workload.with_values(values), options, against=None if name == names[0] else names[0])
        for name, values in zip(names, combinations, strict=True)
    ]


def line_up(workload: Workload, words: Sequence[str], options: Options) -> list[Contender]:
    """Make a contender of each word: a variant, or KNOB=VALUE,VALUE with the other knobs at their defaults.

    If other versions are asked for, everything runs in those. The baselines, or the variants named, run in today's too.
    """

    def contenders(names: Sequence[str]) -> list[Contender]:
        return _distinct([contender for word in names for contender in _read_word(workload, word, options)])

    declared = contenders(list(workload.variants))
    chosen = contenders(words) if words else declared
    other_versions = _environment_name(options)
    if len(chosen) == 1 and not other_versions:
        others = [contender for contender in declared if not _same_run(contender, chosen[0])]
        partner = _parent(chosen[0], others) or _anchor(others)
        chosen = [partner, *chosen] if partner else chosen
    if len(chosen) == 1 and not other_versions:
        example = next((f"{knob.name}=A,B" for knob in workload.knobs.values()), "KNOB=A,B")
        raise BadInputError(
            f"{workload.title} has only one variant here, so there is nothing to compare. "
            f"Give a knob's values, as in {example}, or declare variants in its `# /// script` block."
        )
    anchor = _anchor(chosen)
    placed = []
    for contender in chosen:
        baseline = None if contender is anchor or contender.role == "reported" else _parent(contender, chosen) or anchor
        placed.append(contender._replace(against=baseline.name if baseline else None))
    placed.sort(key=lambda contender: contender.against is not None)
    if not other_versions:
        return placed
    old = [
        contender._replace(
            name=f"{contender.name} ({other_versions})",
            against=contender.against and f"{contender.against} ({other_versions})",
        )
        for contender in placed
    ]
    today = _today(options)
    return old + [
        Contender(
            f"{contender.name} (today)",
            "today",
            contender.workload,
            today,
            optional=True,
            against=f"{contender.name} ({other_versions})",
        )
        for contender in placed
        if words or contender.against is None
    ]


def _environment_name(options: Options) -> str:
    """Name the environment that the options ask for. The name is empty for today's versions."""
    if options.as_reported:
        return "as reported"
    if options.as_of:
        return f"as of {options.as_of}"
    packages = ", ".join(without_credentials(requirement) for requirement in options.requirements)
    return packages and f"with {packages if len(packages) <= 30 else 'other packages'}"


def _today(options: Options) -> Options:
    """Return the options for today's versions. An old Python is dropped too, as only the old releases needed it."""
    python = None if options.as_reported or options.as_of else options.python
    return msgspec.structs.replace(options, as_reported=False, as_of=None, requirements=[], python=python)


def _read_word(workload: Workload, word: str, options: Options) -> list[Contender]:
    name, equals, values = word.partition("=")
    if not equals and word.endswith((".py", ".json")):
        raise BadInputError(
            f"{word} is not a variant. To compare two scripts, use --before 'python old.py' --after 'python new.py'. "
            "For two scenario files, `run` each with --out and give the records."
        )
    if not equals or word in workload.variants:
        chosen = workload.as_variant(word, {})
        name = word if word in workload.variants else word.replace("_", "-")
        variant = workload.variants[name]
        return [Contender(name, variant.role, chosen, options, bool(variant.needs))]
    name = workload.knob(name).name
    return [
        Contender(f"{name}={value}", "other", workload.as_variant(DEFAULT_VARIANT, {name: value}), options)
        for value in map(str.strip, values.split(","))
    ]


def _same_run(one: Contender, other: Contender) -> bool:
    first, second = (
        (workload.values, one.options.steps or workload.steps, workload.memory_limit)
        for workload in (one.workload, other.workload)
    )
    return first == second


def _distinct(contenders: list[Contender]) -> list[Contender]:
    """Drop contenders that would do the same run, as a knob given to them all can make two variants equal.

    Of two equal ones, the one with a declared role is kept.
    """
    kept: list[Contender] = []
    for contender in contenders:
        twin = next((index for index, other in enumerate(kept) if _same_run(contender, other)), None)
        if twin is None:
            kept.append(contender)
        elif kept[twin].role == "other" and contender.role != "other":
            kept[twin] = contender
    return kept


def _changed(contender: Contender) -> set[tuple[str, object]]:
    knobs = contender.workload.knobs
    return {(name, value) for name, value in contender.workload.values.items() if value != knobs[name].default}


def _parent(child: Contender, others: Sequence[Contender]) -> Contender | None:
    """Return the nearest variant whose knobs `child` only adds to, so that the comparison shows what it adds."""
    parents = [other for other in others if _changed(other) < _changed(child)]
    return max(reversed(parents), key=lambda other: (len(_changed(other)), other.role == "reported"), default=None)


def _anchor(contenders: Sequence[Contender]) -> Contender | None:
    """Return the baseline for the contenders that have no parent."""
    reported = (contender for contender in contenders if contender.role == "reported")
    return next(reported, None) or next(
        (contender for contender in contenders if not _parent(contender, contenders)), None
    )
