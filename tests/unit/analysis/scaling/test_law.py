"""The formula that describes a sweep's sizes."""

import numpy as np
import pytest

from leakrepro.analysis.refusal import Refusal
from leakrepro.analysis.scaling.law import fit_law
from leakrepro.units import MIB
from tests.support.steps import places

ONE = {"x": [50, 100, 200]}
FIVE = {"x": [25, 50, 100, 150, 200]}
TWO = {"x": [50, 100, 200], "y": [3, 6, 12]}


def law_of(grid, mib):
    rng = np.random.default_rng(0)
    sizes = {tuple(place.values()): mib(**place) * MIB * (1 + 0.001 * rng.normal()) for place in places(grid)}
    return fit_law(list(grid), sizes)


@pytest.mark.parametrize(
    ("grid", "mib", "name", "powers"),
    [
        (ONE, lambda x: 300, "constant", []),
        (ONE, lambda x: 300 + 2 * x, "linear", [{"x": 1}]),
        (ONE, lambda x: 300 + x * x / 100, "quadratic", [{"x": 2}]),
        (FIVE, lambda x: 300 + 2 * x + x * x / 100, "quadratic", [{"x": 1}, {"x": 2}]),
        (TWO, lambda x, y: 300 + 2 * x, "linear", [{"x": 1}]),
        (TWO, lambda x, y: 300 + x + 20 * y, "linear", [{"x": 1}, {"y": 1}]),
        (TWO, lambda x, y: 300 + x * y / 10, "product", [{"x": 1, "y": 1}]),
        (TWO, lambda x, y: 300 + x + x * y / 10, "product", [{"x": 1}, {"x": 1, "y": 1}]),
        (TWO, lambda x, y: 300 + x * x * y / 1000, "quadratic", [{"x": 2, "y": 1}]),
    ],
)
def test_finds_the_law(grid, mib, name, powers):
    law = law_of(grid, mib)

    assert (law.name, [term.powers for term in law.terms]) == (name, powers)


@pytest.mark.parametrize(
    "mib",
    [
        lambda x: 300 + x**3 / 5000,
        lambda x: 300 + 500 * (x > 150),
        lambda x: 300 + 10 * max(0, x - 80),
        lambda x: 900 - 3 * x,
        lambda x: 300 + min(x, 100) * 5,
    ],
    ids=["cubic", "step", "starts-flat", "falling", "ceiling"],
)
@pytest.mark.parametrize("grid", [ONE, FIVE], ids=["3", "5"])
def test_a_poor_fit_is_no_law(grid, mib):
    with pytest.raises(Refusal):
        law_of(grid, mib)
