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
    """Two workloads by name, of which the second is taken for a fix of the first."""
    (old, before), (new, after) = sides.items()
    return [Contender(old, "other", before, options), Contender(new, "fix", after, options, against=old)]


def every_combination(workload: Workload, lists: Mapping[str, Sequence[str]], options: Options) -> list[Contender]:
    """For knobs that have no default. Each combination of their values is measured against the first."""
    varied = {name: values for name, values in lists.items() if len(values) > 1}
    if not varied and (then := _environment_name(options)):
        today = Contender("today", "today", workload, _today(options), optional=True, against=then)
        return [Contender(then, "other", workload, options), today]
    if not varied:
        raise BadInputError(
            "One command has nothing to be compared with. Give a knob's values, as in "
            "`compare cache=on,off -- python train.py --cache {cache}`, or --commits A B, or --before and --after."
        )
    combinations = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    names = [" ".join(f"{name}={value}" for name, value in each.items()) for each in combinations]
    return [
        Contender(name, "other", workload.with_values(values), options, against=None if name == names[0] else names[0])
        for name, values in zip(names, combinations, strict=True)
    ]


def line_up(workload: Workload, words: Sequence[str], options: Options) -> list[Contender]:
    """Each word is a variant, or KNOB=VALUE,VALUE with the other knobs at their defaults.

    If other versions are asked for, everything runs in those. The baselines, or the variants named, run in today's too.
    """

    def contenders(names: Sequence[str]) -> list[Contender]:
        return _distinct([each for word in names for each in _read_word(workload, word, options)])

    declared = contenders(list(workload.variants))
    chosen = contenders(words) if words else declared
    then = _environment_name(options)
    if len(chosen) == 1 and not then:
        others = [each for each in declared if not _same_run(each, chosen[0])]
        partner = _parent(chosen[0], others) or _anchor(others)
        chosen = [partner, *chosen] if partner else chosen
    if len(chosen) == 1 and not then:
        example = next((f"{knob.name}=A,B" for knob in workload.knobs.values()), "KNOB=A,B")
        raise BadInputError(
            f"{workload.title} has only one variant here, so there is nothing to compare. "
            f"Give a knob's values, as in {example}, or declare variants in its `# /// script` block."
        )
    anchor = _anchor(chosen)
    placed = []
    for each in chosen:
        baseline = None if each is anchor or each.role == "reported" else _parent(each, chosen) or anchor
        placed.append(each._replace(against=baseline.name if baseline else None))
    placed.sort(key=lambda each: each.against is not None)
    if not then:
        return placed
    old = [c._replace(name=f"{c.name} ({then})", against=c.against and f"{c.against} ({then})") for c in placed]
    today = _today(options)
    return old + [
        Contender(f"{each.name} (today)", "today", each.workload, today, optional=True, against=f"{each.name} ({then})")
        for each in placed
        if words or each.against is None
    ]


def _environment_name(options: Options) -> str:
    """Empty unless other versions than today's were asked for."""
    if options.as_reported:
        return "as reported"
    if options.as_of:
        return f"as of {options.as_of}"
    packages = ", ".join(without_credentials(requirement) for requirement in options.requirements)
    return packages and f"with {packages if len(packages) <= 30 else 'other packages'}"


def _today(options: Options) -> Options:
    """An old Python was there for the old releases' sake."""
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
    first, second = ((w.values, one.options.steps or w.steps, w.memory_limit) for w in (one.workload, other.workload))
    return first == second


def _distinct(contenders: list[Contender]) -> list[Contender]:
    """A knob given to them all can make two variants one. A declared role outranks none."""
    kept: list[Contender] = []
    for each in contenders:
        twin = next((index for index, other in enumerate(kept) if _same_run(each, other)), None)
        if twin is None:
            kept.append(each)
        elif kept[twin].role == "other" and each.role != "other":
            kept[twin] = each
    return kept


def _changed(contender: Contender) -> set[tuple[str, object]]:
    knobs = contender.workload.knobs
    return {(name, value) for name, value in contender.workload.values.items() if value != knobs[name].default}


def _parent(child: Contender, others: Sequence[Contender]) -> Contender | None:
    """The nearest variant that `child` only adds to, so that the difference is what it adds."""
    parents = [other for other in others if _changed(other) < _changed(child)]
    return max(reversed(parents), key=lambda other: (len(_changed(other)), other.role == "reported"), default=None)


def _anchor(contenders: Sequence[Contender]) -> Contender | None:
    """The baseline of those that add to no other."""
    reported = (each for each in contenders if each.role == "reported")
    return next(reported, None) or next((each for each in contenders if not _parent(each, contenders)), None)
