"""Work out exactly what will run, from a variant's name and the knobs that were given."""

from collections.abc import Mapping
from typing import NamedTuple

from leakrepro.catalog.knobs import Value, flag_name
from leakrepro.catalog.metadata import DEFAULT_VARIANT, Variant
from leakrepro.catalog.scenario import Scenario
from leakrepro.errors import BadInputError, suggest
from leakrepro.units import parse_size


class Selection(NamedTuple):
    scenario: Scenario
    knobs: dict[str, Value]  # every knob
    variant: str | None  # The variant that has exactly these settings, if any.
    steps: int
    memory_limit: int | None


def select(
    scenario: Scenario,
    variant: str | None = None,
    knobs: Mapping[str, object] | None = None,
    memory_limit: int | None = None,
) -> Selection:
    """Knobs override the variant. Settings that equal a variant's are that variant, however they were spelled."""
    variants = scenario.metadata.variants
    if variant is None:
        name = DEFAULT_VARIANT
    elif variant in variants:
        name = variant
    else:
        name = flag_name(variant)
    if name not in variants:
        raise BadInputError(f"{scenario.name} has no variant {variant!r}. {suggest(name, variants)}")
    defaults = {knob.name: knob.default for knob in scenario.knobs.values()}
    values = defaults | variants[name].knobs | scenario.check_knobs(knobs or {})
    limit = _limit_of(variants[name]) if memory_limit is None else memory_limit

    def fits(candidate: str) -> bool:
        return variants[candidate].knobs.items() <= values.items() and _limit_of(variants[candidate]) in (None, limit)

    def closeness(candidate: str) -> tuple[int, bool, bool]:
        return len(variants[candidate].knobs), variants[candidate].memory_limit is not None, candidate == name

    # Even without an exact match, the closest variant is the best guide to the number of steps.
    closest = max(filter(fits, variants), key=closeness, default=name)
    exact = fits(closest) and defaults | variants[closest].knobs == values
    steps = variants[closest].steps or variants[name].steps or scenario.metadata.steps
    return Selection(scenario, values, closest if exact else None, steps, limit)


def _limit_of(variant: Variant) -> int | None:
    return None if variant.memory_limit is None else parse_size(variant.memory_limit, "memory-limit")
