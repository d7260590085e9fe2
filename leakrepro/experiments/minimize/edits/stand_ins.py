"""Expressions that stand in for values that were seen: the value if it is plain, or else random data of its shape."""

import ast
import math
from collections.abc import Sequence

from leakrepro.experiments.minimize.trees.editing import id_of, marked, parse_expression
from leakrepro.experiments.minimize.trees.tidy import NEW_NUMBER
from leakrepro.experiments.minimize.trials.survey import Sample, Survey
from leakrepro.source.scopes import local_names
from leakrepro.source.syntax import DEFINITIONS, all_statements, called_name

LONGEST_NUMBER = 10  # A number with more characters was computed, perhaps from private data.
MOST_USES = 8  # of a step's number in one step, as by several callbacks
LARGEST_START = 1000  # A counter that starts above this is an id or a time, so its stand-in starts at 0.
_DEVICES = ("cpu", "cuda", "mps")


class NoStandIn(Exception):
    """No expression can stand in for the value."""


class StandIns:
    def __init__(self, survey: Survey, known_text: str, tree: ast.Module | None = None) -> None:
        """A string is repeated only if it is in `known_text`: any other came from data or from the environment.

        `tree` is the script that was surveyed, if the stand-ins are to go into that.
        """
        self._survey, self._known_text = survey, known_text
        self._counters = _counters(tree, survey) if tree else {}

    def counter_at(self, node: ast.AST) -> str:
        """An expression that gives a new number in each step."""
        return self._counters.get(id_of(node), NEW_NUMBER)

    def fixed_value(self, node: ast.AST) -> ast.expr | None:
        """The literal for an expression that gave the same plain value every time."""
        samples = self._survey.samples.get(id_of(node), [])
        if id_of(node) not in self._survey.constants or not samples:
            return None
        parts = samples[0].items or samples[:1]
        is_literal = all(part.kind == "plain" and self._is_public(part) for part in parts)
        return self.like(node) if is_literal else None

    def like(self, node: ast.AST) -> ast.expr | None:
        """A stand-in for the node, or None. Only data is made up. A value that may be a setting must be exact."""
        samples = self._survey.samples_of(node)
        if not (self.is_data(node) or self._keeps_its_meaning(samples)):
            return None
        try:
            source = self._source(samples).replace(NEW_NUMBER, self.counter_at(node))
            return marked(parse_expression(source), "stand-in")
        except NoStandIn:
            return None

    def is_data(self, node: ast.AST) -> bool:
        """Whether it is arrays or a part of a model. Anything else may be a setting, which has to stay as it is."""
        if isinstance(node, ast.List | ast.Tuple | ast.Dict):
            return any(map(self.is_data, ast.iter_child_nodes(node)))
        return any(map(_is_data, self._survey.samples.get(id_of(node), [])))

    def kind_of(self, node: ast.AST) -> tuple[str, str] | None:
        """The kind of the node's first sample, and its library or its type."""
        samples = self._survey.samples.get(id_of(node))
        return (samples[0].kind, samples[0].name or type(samples[0].value).__name__) if samples else None

    def _keeps_its_meaning(self, samples: Sequence[Sample]) -> bool:
        """Whether the value can be repeated exactly, or is a number or a text that changes and so is data too."""
        if len(set(map(_family, samples))) != 1:
            return False
        if samples[0].kind != "plain":
            return all(map(self._keeps_its_meaning, zip(*(sample.items for sample in samples), strict=True)))
        is_fixed = len({sample.value for sample in samples}) == 1
        return self._is_public(samples[0]) if is_fixed else not isinstance(samples[0].value, bool)

    def _is_public(self, sample: Sample) -> bool:
        """Whether the value may be written into a script that will be shared."""
        if isinstance(sample.value, str):
            return sample.value in self._known_text or sample.value in _DEVICES
        return not isinstance(sample.value, float) or len(repr(sample.value)) <= LONGEST_NUMBER

    def _source(self, samples: Sequence[Sample]) -> str:
        if not samples:
            raise NoStandIn
        last = samples[-1]  # The first is often a starting value, such as None.
        alike = [sample for sample in samples if _family(sample) == _family(last)]
        if last.kind == "plain":
            return self._plain(alike)
        if last.kind == "array":
            return _array(alike)
        columns = [[sample.items[index] for sample in alike] for index in range(len(last.items))]
        if not all(key in self._known_text for key in last.keys):
            # Its keys came from data, or from a library, as those of a model's parameters do.
            if not _elements(last):
                raise NoStandIn
            return self._source(max(columns, key=lambda column: _elements(column[-1])))
        # A function that returns an object beside some arrays is often called for the arrays.
        may_drop = last.kind == "tuple" and _elements(last) > 0
        items = [self._source_or_none(column) if may_drop else self._source(column) for column in columns]
        if last.kind == "many":
            return f"[{items[0]} for _ in range({last.length})]"
        if last.kind == "mapping":
            return f"{{index: {items[0]} for index in range({last.length})}}"
        if last.kind == "dict":
            entries = [f"{key!r}: {item}" for key, item in zip(last.keys, items, strict=True)]
            return "{" + ", ".join(entries) + "}"
        if last.kind == "list":
            return f"[{', '.join(items)}]"
        if last.kind == "tuple":
            return _tuple(items)
        raise NoStandIn

    def _source_or_none(self, samples: Sequence[Sample]) -> str:
        try:
            return self._source(samples)
        except NoStandIn:
            return "None"

    def _plain(self, samples: Sequence[Sample]) -> str:
        values = [sample.value for sample in samples]
        if type(values[0]) is int:
            return _counting_from(min(values)) if samples[0].never_repeats else _between(values)
        is_fixed = len(set(values)) == 1
        if type(values[0]) is float:
            if not is_fixed:
                return "np.random.rand()"
            return repr(values[0]) if self._is_public(samples[0]) else "1.0"
        if type(values[0]) is str and not (is_fixed and self._is_public(samples[0])):
            return "'text'" if is_fixed else "str(np.random.rand())"
        return repr(values[-1])


def _counters(tree: ast.Module, survey: Survey) -> dict[int, str]:
    """For each node in a loop that counts from 0 and is entered only once, that loop's variable."""
    found: dict[int, str] = {}
    for loop in all_statements(tree):
        match loop:
            case ast.For(ast.Name(name), ast.Call(args=[_])) if called_name(loop.iter) == "range":
                is_own = name not in local_names(ast.Module(loop.body, []))
                waiting: list[ast.AST] = [*loop.body] if is_own and survey.runs(loop) == 1 else []
                while waiting:
                    node = waiting.pop()
                    is_nested = isinstance(node, (*DEFINITIONS, ast.Lambda))  # It may run at any time.
                    # Code in a long inner loop needs many numbers in one step.
                    if isinstance(node, ast.expr) and survey.runs(node) <= MOST_USES * survey.passes(loop):
                        found[id_of(node)] = name
                    waiting += [] if is_nested else [part for part in ast.iter_child_nodes(node) if part._fields]
    return found


def _counting_from(first: int) -> str:
    return f"{NEW_NUMBER} + {first}" if 0 < first <= LARGEST_START else NEW_NUMBER


def _is_data(sample: Sample) -> bool:
    return sample.kind in ("array", "many", "mapping") or sample.is_model or any(map(_is_data, sample.items))


def _elements(sample: Sample) -> int:
    """The number of elements in all of the sample's arrays."""
    return math.prod(sample.shape) if sample.kind == "array" else sum(map(_elements, sample.items))


def _family(sample: Sample) -> object:
    """Samples of one family differ only in their values and sizes, so one expression can stand for them all."""
    return sample.kind, type(sample.value), sample.name, sample.keys, len(sample.items), len(sample.shape), sample.dtype


def _between(values: Sequence[int]) -> str:
    return f"np.random.randint({min(values)}, {max(values) + 1})" if len(set(values)) > 1 else str(values[0])


def _size(values: Sequence[int]) -> str:
    """One dimension of an array. It varies only if it had three sizes or more, since a last batch is often shorter."""
    if len(set(values)) <= 2:
        return str(max(values))
    return _counting_from(values[0]) if list(values) == sorted(values) else _between(values)


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _array(samples: Sequence[Sample]) -> str:
    library, dtype = samples[0].name, samples[0].dtype
    sizes = [_size(values) for values in zip(*(sample.shape for sample in samples), strict=True)]
    bare, shape = ", ".join(sizes), _tuple(sizes)
    high, is_float = max(1, *(sample.highest for sample in samples)) + 1, "float" in dtype
    if not (is_float or "int" in dtype or dtype == "bool"):
        raise NoStandIn
    if library == "torch":
        options = "" if dtype in ("float32", "int64") else f", dtype=torch.{dtype}"
        if samples[-1].has_gradient:
            options += ", requires_grad=True"
        return f"torch.randn({bare or '()'}{options})" if is_float else f"torch.randint({high}, {shape}{options})"
    if library == "jax" and dtype == "uint32" and sizes == ["2"]:
        return "jax.random.PRNGKey(0)"
    if is_float:
        array = f"np.random.rand({bare})" if sizes else "np.random.random(())"
    else:
        array = f"np.random.randint({high}, size={shape})"
    if library == "numpy":
        return array if dtype in ("float64", "int64") else f"{array}.astype({dtype!r})"
    if library == "jax":
        options = "" if dtype in ("float32", "int32") else f", {dtype!r}"
        return f"jax.numpy.asarray({array}{options})"
    return f"tf.constant({array}, {dtype!r})"
