"""How a peak is revised from a later inventory."""

import pytest

from leakrepro.probe.peak.account import Account, Reading
from leakrepro.probe.peak.inventory import PRECEDENCE, Inventory
from leakrepro.probe.peak.place import Place
from leakrepro.units import MIB


def test_a_peak_inside_the_compiler_gets_the_arrays_of_the_next_inventory():
    account = Account("cpu")
    for size, phase in [(50, "importing"), (60, "compiling"), (400, "compiling")]:
        account.note(Reading(size * MIB), Place(phase=phase))
    peak = account.moment()
    account.note(Reading(200 * MIB), Place())
    account.take(Inventory(dict.fromkeys(PRECEDENCE, 0) | {"parameters": 36 * MIB, "optimizer": 72 * MIB}))
    revised = account.revised(peak)
    assert (revised.parts["parameters"], revised.parts["optimizer"]) == (36 * MIB, 72 * MIB)
    assert sum([*revised.parts.values(), *revised.details.values()]) == 350 * MIB


def test_parameters_that_an_inventory_came_too_early_for_are_not_a_forward_pass():
    account = Account("cpu")
    account.note(Reading(50 * MIB), Place())
    account.take(Inventory(dict.fromkeys(PRECEDENCE, 0)))
    account.note(Reading(260 * MIB), Place(phase="forward"))
    account.take(Inventory(dict.fromkeys(PRECEDENCE, 0) | {"parameters": 200 * MIB}))
    assert account.most_in_forward == 10 * MIB


@pytest.mark.parametrize(("phase", "gradients"), [("backward", 3 * MIB), ("optimizer", 2 * MIB)])
def test_gradients_are_still_counted_after_an_inventory_in_the_backward_pass(phase, gradients):
    account = Account("cpu")
    account.note(Reading(200 * MIB), Place(phase=phase))
    account.counted = {"gradients": 3 * MIB, "optimizer": 0}
    account.take(Inventory(dict.fromkeys(PRECEDENCE, 0) | {"gradients": 2 * MIB, "optimizer": 8 * MIB}))
    parts = account.moment().parts
    assert (parts["gradients"], parts["optimizer"]) == (gradients, 8 * MIB)
