"""For a job that is too big, make the planner's changes with the options that the program already has."""

import re
import shlex
from collections.abc import Iterator, Sequence

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.sites.options import Option, Origin, Value, changed, options_of
from leakrepro.record.peak import Remedy, Training

Settings = list[tuple[Option, Value]]

_BATCH = r"(?!(n|num|log|max|steps)_)(\w+_)?(mini|micro)?(batch(_?size|_?sz)?|bs|bsz)"
_SIZES = {"smaller-batch": _BATCH, "smaller-pieces": rf"{_BATCH}|(\w+_)?(chunk(_?size|_rows)?|(tile|block)_?size)"}
_ACCUMULATION = r"(grad(ient)?_)?accum(ulat(e|ion))?(_steps|_iters?|_grad_batches)?"
_EVALUATION = re.compile(r"(?<![a-z])(eval\w*|val|valid|validation|test|predict)(?![a-z])", re.IGNORECASE)
_SWITCHES = {
    "checkpointing": r"(grad(ient)?|activation)_(checkpoint(ing)?|ckpt)|checkpointing|remat|recompute",
    "mixed-precision": r"amp|autocast|bf16|bfloat16|mixed_precision",
    "sparse-gradients": r"sparse(_grad\w*|_embeddings?)?",
    "memory-map": r"mmap|memmap|memory_map",
    "no-grad": r"no_grad|inference_mode",
    "donate-arguments": r"donate\w*",
}
_ALTER_RESULTS = (*_SIZES, "mixed-precision", "sparse-gradients", "smaller-optimizer")
# The plan is an estimate, so its size is then divided by these too.
_FURTHER = {1: Likelihood.LIKELY, 2: Likelihood.POSSIBLE, 8: Likelihood.LAST_RESORT}


def changes(case: Case) -> Iterator[Change]:
    if case.record.verdict.label != "oversized":
        return
    options, seen = options_of(case), set()
    if case.record.scenario:  # Its parameters are its knobs, which are given to it.
        options = [option for option in options if option.origin is not Origin.PARAMETER]
    for remedies, likelihood in _candidates(case):
        made = {remedy.name: found for remedy in remedies if (found := _settings(case, options, remedy))}
        settings = [setting for found in made.values() for setting in found]
        description = ", and ".join(_describe(*setting) for setting in settings)
        if settings and description not in seen:
            seen.add(description)
            files, arguments = changed(case, settings)
            is_whole = all(remedy.name in (*made, "return-freed-memory") for remedy in remedies)
            yield Change(
                description[0].upper() + description[1:],
                files,
                likelihood if is_whole else max(likelihood, Likelihood.POSSIBLE),
                keeps_values=True,
                alters_results=any(name in _ALTER_RESULTS for name in made),
                arguments=arguments,
                then=_command(case, arguments) if arguments else "",
            )


def _command(case: Case, arguments: Sequence[str]) -> str:
    argv = case.record.workload.argv
    return shlex.join([*argv[: len(argv) - len(case.arguments)], *arguments])


def _candidates(case: Case) -> Iterator[tuple[Sequence[Remedy], Likelihood]]:
    found = case.record.peak_breakdown
    plan, remedies = (found.plan, found.remedies) if found else (None, [])
    planned = plan.changes if plan else []
    # A change that keeps the results comes first, if it may be enough by itself.
    for remedy in remedies:
        is_enough = plan and remedy.bytes >= plan.needed_bytes - plan.limit_bytes
        if is_enough and remedy.name not in _ALTER_RESULTS:
            yield [remedy], Likelihood.LIKELY
    size = next((remedy for remedy in (*planned, *remedies) if remedy.name in _SIZES), None)
    others = [remedy for remedy in planned if remedy.name not in _SIZES]
    if size not in planned:
        yield others, Likelihood.LIKELY
    if planned or not (plan and plan.no_batch_fits):
        name = size.name if size else "smaller-pieces" if found and found.phase == "evaluation" else "smaller-batch"
        for further, likelihood in _FURTHER.items():
            pieces = int((size and size.choice) or 2) * further
            smaller = Remedy(name=name, bytes=0, choice=pieces)
            yield [*others, smaller], likelihood if size in planned else max(likelihood, Likelihood.POSSIBLE)
    yield from (([remedy], Likelihood.LAST_RESORT) for remedy in remedies if remedy.name not in _SIZES)


def _settings(case: Case, options: list[Option], remedy: Remedy) -> Settings:
    """What makes this change. It is empty if the program has no option for it."""
    found = case.record.peak_breakdown
    training = (found and found.training) or Training()
    if remedy.name in _SIZES:
        return _smaller(options, remedy, training)
    if remedy.name == "smaller-optimizer":
        # transformers' `optim` takes these names. Any other option has to list the name among its choices.
        is_trainers = training.trainer == "transformers"
        return [
            (option, str(choice))
            for option in _first([each for each in _named(options, r"optim(izer)?|opt") if each.value])
            for choice in option.choices or [remedy.choice] * (is_trainers and "optim" in option.roles)
            if str(choice).lower() == remedy.choice
        ]
    if remedy.name not in _SWITCHES:
        return []
    names = _SWITCHES[remedy.name]
    # Elsewhere, a switch with this name saves the model.
    if remedy.name == "checkpointing" and any(b"utils.checkpoint" in each.content for each in case.sources.values()):
        names += "|checkpoint|ckpt"
    switches = [option for option in _named(options, rf"((use|enable)_)?({names})") if option.value is False]
    return [(option, True) for option in _first(switches)]


def _smaller(options: list[Option], remedy: Remedy, training: Training) -> Settings:
    is_training = remedy.name == "smaller-batch"
    sizes = [option for option in _named(options, _SIZES[remedy.name]) if _count(option) > 1]
    # A size that only evaluation uses is no help in training. Evaluation uses its own size, if it has one.
    sizes = [option for option in sizes if _is_for_evaluation(option) != is_training] or ([] if is_training else sizes)
    measured = (training.batch or training.rows) if is_training else training.evaluation_batch
    unnamed = [option for option in options if not option.name and _count(option) == measured > 1]
    matching = [option for option in sizes if option.value == measured]
    sizes = _first(matching or (unnamed if len(unnamed) == 1 else sizes))
    largest = max(map(_count, sizes), default=0)
    smaller = max(1, largest // int(remedy.choice or 2))
    settings: Settings = [(option, smaller) for option in sizes if option.value == largest]
    if settings and is_training:  # Each update then still sees as many samples.
        counts = _first([option for option in _named(options, _ACCUMULATION) if _count(option)])
        settings += [(option, _count(option) * (largest // smaller)) for option in counts if largest >= 2 * smaller]
    return settings


def _is_for_evaluation(option: Option) -> bool:
    """An option's own name says most. A plain keyword, such as batch_size, goes by its statement."""
    if "train" in option.name.lower():
        return False
    # The statement's other keywords, such as validation_split, say nothing of this one.
    return bool(_EVALUATION.search(f"{option.name} {option.context.partition(',')[0]}"))


def _count(option: Option) -> int:
    return option.value if type(option.value) is int else 0


def _named(options: list[Option], pattern: str) -> list[Option]:
    return [option for option in options if any(re.fullmatch(pattern, role) for role in option.roles)]


def _first(options: list[Option]) -> list[Option]:
    """Those that are set in the place that overrides the others."""
    origin = min((option.origin for option in options), default=None)
    return [option for option in options if option.origin is origin]


def _describe(option: Option, value: Value) -> str:
    if option.source and option.node:
        name = f"the default of {option.name}" if option.origin is Origin.FLAG else f"`{option.name}`"
        return f"change {name} from {option.value} to {value} at {option.source.place(option.node)}"
    if option.origin is Origin.COMMAND:
        return f"change {option.name or 'the batch size'} from {option.value} to {value} in the command"
    return f"add {option.name} to the command"
