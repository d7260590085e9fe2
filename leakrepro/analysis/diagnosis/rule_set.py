"""What each file in rules/ offers, under the name RULES."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from leakrepro.analysis.diagnosis.causes import Result
from leakrepro.analysis.diagnosis.evidence import Evidence

Rule = Callable[[Evidence], Iterable[Result]]


class RuleSet(NamedTuple):
    on_growth: Sequence[Rule] = ()  # These are asked only if memory grew.
    always: Sequence[Rule] = ()
    # The sentence for each kind of `Fact` that only this file gives. messages/diagnosis.py fills in its values.
    sentences: Mapping[str, str] = {}
