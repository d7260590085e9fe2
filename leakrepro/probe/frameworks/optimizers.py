"""What the common optimizers need, by their arithmetic. This is known before their first update has made any of it."""

from __future__ import annotations

import functools
import operator
from typing import Any, Mapping, NamedTuple, Sequence

from ..interpreter.objects import bases_of, module_of, name_of


class Weight(NamedTuple):
    """A parameter that is trained."""

    shape: Sequence[int]
    size: int


class _Needs(NamedTuple):
    """Both numbers are copies of a parameter."""

    state: int
    temporaries: int  # while that parameter is updated
    options: tuple[str, ...] = ()  # Each of these that is set adds a copy to the state.


# Other packages reuse these names for optimizers with 8-bit or sharded state.
_PACKAGES = ("torch", "transformers", "keras")
_NEEDS = {
    **dict.fromkeys(["Adam", "AdamW"], _Needs(2, 2, ("amsgrad",))),
    **dict.fromkeys(["Adamax", "NAdam", "Nadam", "Adadelta", "Lamb", "Ftrl"], _Needs(2, 2)),
    **dict.fromkeys(["RAdam", "Rprop"], _Needs(2, 4)),
    **dict.fromkeys(["Adagrad", "ASGD", "Lion", "Muon"], _Needs(1, 2)),
    "SparseAdam": _Needs(2, 0),
    "RMSprop": _Needs(1, 2, ("momentum", "centered")),
    "SGD": _Needs(0, 0, ("momentum",)),
    "Adafactor": _Needs(0, 1, ("beta1",)),
}


def known_name(optimizer: Any) -> str:
    """Return the name of its class, or of the known class that it extends. It is empty for any other."""
    for base in bases_of(type(optimizer)):
        if name_of(base) in _NEEDS and module_of(base).partition(".")[0] in _PACKAGES:
            return str(name_of(base))
    return ""


def state_bytes(name: str, options: Mapping[str, Any], weights: Sequence[Weight]) -> int:
    """`options` are the optimizer's settings for these weights."""
    needs = _NEEDS[name]
    copies = needs.state + sum(_is_set(options.get(option)) for option in needs.options)
    factors = sum(map(_factored_bytes, weights)) if name == "Adafactor" else 0
    return copies * sum(weight.size for weight in weights) + factors


def update_bytes(name: str, weights: Sequence[Weight], is_all_at_once: bool = False) -> int:
    """Return the temporaries of an update. If weights take turns, one is left over from the weight before."""
    copies, sizes = _NEEDS[name].temporaries, [weight.size for weight in weights]
    if not copies or is_all_at_once:
        return sum(sizes) * ((copies + 1) // 2)
    return max((copies * size + before for before, size in zip([0, *sizes], sizes)), default=0)


def product(numbers: Sequence[int]) -> int:
    return functools.reduce(operator.mul, numbers, 1)


def _is_set(option: Any) -> bool:
    return option != 0 if type(option) in (bool, int, float) else option is not None


def _factored_bytes(weight: Weight) -> int:
    """Adafactor keeps the means over each of the last two axes. For a 1 by 1 convolution, that saves nothing."""
    if len(weight.shape) < 2 or not weight.size:
        return weight.size
    return weight.size // weight.shape[-1] + weight.size // weight.shape[-2]
