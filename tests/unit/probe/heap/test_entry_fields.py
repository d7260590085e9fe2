"""What the entries of a collection are made of."""

import collections
import dataclasses
import sys

import numpy as np
import pytest

from leakrepro.probe.heap.census import Census
from leakrepro.probe.heap.fields import fields_of
from leakrepro.record.inspection import Field
from leakrepro.redaction.public import make_public
from leakrepro.units import KIB, MIB

Pair = collections.namedtuple("Pair", "label scores")


@dataclasses.dataclass
class Result:
    label: int
    scores: np.ndarray


@dataclasses.dataclass(slots=True)
class Slotted:
    label: int
    scores: np.ndarray


class Guarded:
    def __init__(self, label, scores):
        vars(self).update(label=label, scores=scores)

    def __getattribute__(self, name):
        assert sys._getframe(1).f_code.co_name == "__init__", "the program's code was run"
        return object.__getattribute__(self, name)


ENTRIES = {
    "['scores']": lambda label, scores: {"label": label, "scores": scores},
    "[1]": lambda label, scores: (label, scores),
    ".scores": Pair,
    ".scores ": Result,
    ".scores  ": Slotted,
    ".scores   ": Guarded,
}
COLLECTIONS = {"list": list, "deque": collections.deque, "dict": lambda entries: dict(enumerate(entries))}


def fields(*holders):
    return fields_of(list(holders), "kept", float("inf"), Census(lambda: False, [], False)).described


def scores():
    return np.ones((8, 256), np.float32)


@pytest.mark.parametrize("count", [2, 7, 1000])
@pytest.mark.parametrize("collection", COLLECTIONS)
@pytest.mark.parametrize("suffix", ENTRIES)
def test_the_largest_field_is_summed_over_the_collection(suffix, collection, count):
    kept = COLLECTIONS[collection](ENTRIES[suffix](1000 + label, scores()) for label in range(count))
    largest, label = fields(kept)
    assert (largest["path"], largest["shape"]) == (f"kept[*]{suffix.strip()}", "float32[8, 256]")
    assert largest["name"] == ("1" if suffix == "[1]" else "scores")
    assert largest["bytes"] == pytest.approx(count * 8 * KIB, rel=0.03)
    assert (label["shape"], label["bytes"]) == (None, 32 * count)


@pytest.mark.parametrize("entry", [scores, lambda: "x" * 5000, lambda: [scores(), scores()]])
def test_arrays_strings_and_lists_have_no_fields(entry):
    assert fields([entry() for _ in range(10)]) == []


def test_what_all_entries_share_is_not_counted():
    model = np.ones(MIB)
    kept = []
    kept.extend({"model": model, "all": kept, "scores": scores()} for _ in range(100))
    assert {field["name"]: field["bytes"] // (100 * KIB) for field in fields(kept)} == {
        "scores": 8,
        "model": 0,
        "all": 0,
    }


def test_what_neighbours_share_is_counted_once():
    states = [scores() for _ in range(501)]
    kept = [(states[step], states[step + 1]) for step in range(500)]
    assert sum(field["bytes"] for field in fields(kept)) == pytest.approx(500 * 8 * KIB, rel=0.03)


def test_of_shapes_that_are_equally_common_the_largest_is_given():
    kept = [Pair(label, [np.ones(8, np.float32), scores(), np.ones(2)]) for label in range(10)]
    assert fields(kept)[0]["shape"] == "float32[8, 256]"


def test_a_field_that_is_a_dict_has_its_keys():
    (attributes, _) = fields([Result(1000 + label, {"note": str(label), "map": scores()}) for label in range(50)])
    assert attributes["fields"][0]["path"] == "kept[*].scores['map']"
    assert attributes["fields"][0]["bytes"] == pytest.approx(attributes["bytes"], rel=0.05)


def test_the_collections_of_a_path_with_a_star_are_summed():
    layers = [[(step, scores()) for step in range(40)] for _ in range(12)]
    assert fields(*layers)[0]["bytes"] == pytest.approx(12 * 40 * 8 * KIB, rel=0.03)


def test_a_key_of_the_programs_is_not_published():
    assert "acme" not in repr(make_public(Field(name="acme", path="kept[*]['acme']", bytes=1), []))
