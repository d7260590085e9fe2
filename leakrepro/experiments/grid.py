"""Read the knobs and values of a sweep, and the sizes to predict."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from leakrepro.catalog.knobs import Knob
from leakrepro.errors import BadInputError
from leakrepro.record.sweep import Knobs, Number
from leakrepro.workload.base import Workload

MAX_POINTS = 64
MAX_PREDICTIONS = 64

Grid = dict[str, list[Number]]


def read_grid(workload: Workload, words: Sequence[str]) -> Grid:
    grid = _read_lists(workload, words)
    if not grid:
        numeric = [knob.name for knob in workload.knobs.values() if knob.kind in (int, float)]
        if not numeric:
            raise BadInputError(
                f"{workload.title} has no numeric knob to sweep. Give its `run` one, as in size: int = 1."
            )
        raise BadInputError(f"Give a knob and its values, as in {numeric[0]}=50,100,200. Knobs: {', '.join(numeric)}.")
    if len(grid) > 2:
        raise BadInputError(
            f"A sweep takes one or two knobs, not {len(grid)}. "
            "Give each of the others one value: --KNOB VALUE for a scenario, KNOB=VALUE for a command."
        )
    if (size := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise BadInputError(f"A sweep runs at most {MAX_POINTS} points, and this grid has {size}. Give fewer values.")
    return grid


def read_targets(workload: Workload, texts: Sequence[str], held: Knobs) -> list[Knobs]:
    """Read the sizes to predict.

    Each text is a grid of its own, unless every text names just one knob. `held` has every swept knob's usual value.
    """
    grids = [_read_lists(workload, re.split(r"[\s,]+(?=[\w.-]+=)", text.strip())) for text in texts]
    for grid in grids:
        for name in grid:
            if name not in held:
                raise BadInputError(
                    f"--predict: {name} is not swept, so its effect is unknown. Use {' or '.join(held)}."
                )
    if grids and all(len(grid) == 1 for grid in grids):
        merged = {name: [value for grid in grids for value in grid.get(name, [])] for name in held}
        grids = [{name: values for name, values in merged.items() if values}]
    if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_PREDICTIONS:
        raise BadInputError(f"--predict takes at most {MAX_PREDICTIONS} sizes. Give fewer.")
    targets = (held | place for grid in grids for place in places(grid))
    return list({tuple(target.values()): target for target in targets}.values())


def places(grid: Mapping[str, Sequence[Number]]) -> list[Knobs]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _read_lists(workload: Workload, words: Sequence[str]) -> Grid:
    grid: Grid = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise BadInputError(f"{word!r} is not KNOB=VALUES. Write one like dim=50,100,200, with no spaces.")
        if workload.knob(name).name in grid:
            raise BadInputError(f"{name} is given twice. Put all its values in one list.")
        knob = workload.knob(name)
        grid[knob.name] = _read_values(knob, values)
    return grid


def _read_values(knob: Knob, text: str) -> list[Number]:
    if knob.kind not in (int, float):
        raise BadInputError(f"{knob.name} is not a number, so it cannot be swept. Use `leakrepro compare` for it.")
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise BadInputError(f"{knob.name} has no values. Write them like {knob.name}=50,100,200.")
    if any(re.fullmatch(r"0\d\d", item) for item in items):
        raise BadInputError(f"{knob.name}={text}: a comma starts a new value. Write 1000 without one.")
    return sorted({value for value in map(knob.check, items) if not isinstance(value, str)})
