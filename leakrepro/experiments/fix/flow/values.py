"""Take a stored value apart, and tell from the source what its parts may be."""

import ast
import enum
import re
from collections.abc import Iterable
from typing import NamedTuple

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.flow.code import Code, is_stored
from leakrepro.experiments.fix.flow.stores import ANY, Steps, Store, Way, is_empty, name_of, step_of, stores_to
from leakrepro.source.syntax import COMPREHENSIONS, Function, arguments_in, called_name, last_name


class Sort(enum.IntEnum):
    """The result of an operation is of the highest sort among its operands."""

    PLAIN = enum.auto()  # a number or a text
    UNKNOWN = enum.auto()
    ARRAY = enum.auto()  # one that has no autograd graph
    COMPUTED = enum.auto()  # the result of a call, which in a PyTorch program is likely to be a tensor with a graph


_PLAIN_METHODS = {"item", "tolist", "size", "numel", "dim", "format", "join", "get_last_lr"}
_PLAIN_FUNCTIONS = {"float", "int", "len", "str", "repr", "bool", "range", "id"}
_PLAIN_MODULES = ("time", "math", "random", "datetime", "os", "uuid")
_WITHOUT_GRAPH = {"detach", "numpy", "argmax", "argmin", "argsort", "eq", "long", "bool", "state_dict"}
_NEW_ARRAYS = re.compile(r"(zeros|ones|empty|full|randn?|randint)(_like)?|tensor|arange|from_numpy|randperm")
_PASSING_ON = {"sum", "min", "max", "abs", "round"}
_JOINING = {"cat", "concat", "concatenate", "vstack", "hstack", "stack", "append"}
_SLICING = {"narrow", "select", "diagonal", "head", "tail", "slice", "xpath", "frombuffer"}
_SHARING = {
    "detach", "cpu", "to", "numpy", "to_numpy", "asarray", "from_numpy", "float", "view", "reshape", "ravel", "flatten",
    "squeeze", "unsqueeze", "transpose", "permute", "contiguous",
}  # fmt: skip
REDUCTIONS = {"mean", "sum", "max", "min", "amax", "amin", "norm", "std", "var", "median", "prod"}
WITHOUT_GRAPH = frozenset(_WITHOUT_GRAPH | _PLAIN_METHODS | _PLAIN_FUNCTIONS)
_PURE = {
    *WITHOUT_GRAPH, *_SHARING, *REDUCTIONS, *_PASSING_ON, *_JOINING - {"append"}, "clone", "copy", "deepcopy", "astype",
    "items", "values", "keys", "list", "tuple", "dict", "zip", "enumerate", "softmax", "sigmoid", "square", "half",
    "get_weights", "parameters", "named_parameters", "device_get", "array",
}  # fmt: skip
_SEEDING = ("default_rng", "RandomState", "Random", "manual_seed", "seed", "PRNGKey")
_RANDOM = re.compile(r"rand|normal|uniform|integers|choice|shuffle|permutation|^sample$", re.IGNORECASE)
_CHANGING = re.compile(r"time|now|next|uuid\d")


class Part(NamedTuple):
    node: ast.expr
    steps: Steps  # from the stored value down to this part


def fields_of(code: Code, node: ast.expr) -> list[tuple[str, ast.expr]]:
    """The parts of an expression that builds a dict, a sequence or a record, each with its key."""
    match node:
        case ast.Dict(keys=keys, values=values):
            return [(step_of(key), value) for key, value in zip(keys, values, strict=True) if key]
        case ast.Tuple(elts=values) | ast.List(elts=values):
            if not any(isinstance(value, ast.Starred) for value in values):
                return [(str(number), value) for number, value in enumerate(values)]
        case ast.ListComp(elt=value) | ast.GeneratorExp(elt=value) | ast.DictComp(value=value):
            return [(ANY, value)]
        case ast.Call(func=ast.Name(id="tuple" | "list"), args=[ast.GeneratorExp(elt=value)]):
            return [(ANY, value)]
        case ast.Call():
            return list(code.record_fields(node).items())
    return []


def parts_of(code: Code, store: Store) -> list[Part]:
    """The smallest expressions that the store keeps, without those that only carry on what the holder had."""
    name = name_of(code, store)
    found: dict[ast.expr, Part] = {}
    seen: set[ast.expr] = set()

    def carries_on(node: ast.expr) -> bool:
        return store.way not in (Way.APPENDS, Way.EXTENDS) and name in map(code.name_of, ast.walk(node))

    def visit(node: ast.expr, steps: Steps) -> None:
        if node in seen:
            return
        seen.add(node)
        origins = code.origins(node)
        if isinstance(node, ast.IfExp):
            visit(node.body, steps)
            visit(node.orelse, steps)
        elif carries_on(node):
            for term in _terms_of(node):
                visit(term, steps)
        elif attributes := _attributes_given_to(code, node):
            for key, value in (*(field for origin in origins for field in fields_of(code, origin)), *attributes):
                visit(value, (*steps, key))
        elif origins and all(fields_of(code, origin) or is_empty(origin) for origin in origins):
            for key, value in (field for origin in origins for field in fields_of(code, origin)):
                visit(value, (*steps, key))
            for inner in stores_to(code, code.name_of(node)):
                if inner.adds:
                    visit(inner.value, steps if inner.way is Way.EXTENDS else (*steps, step_of(inner.key)))
        elif isinstance(node, ast.BinOp) and store.way is not Way.APPENDS and (only := _only_term(code, node)):
            visit(only, steps)
        else:
            found[node] = Part(node, steps)

    visit(store.value, ())
    return [part for part in found.values() if sort_of(code, part.node) is not Sort.PLAIN]


def _attributes_given_to(code: Code, node: ast.expr) -> list[tuple[str, ast.expr]]:
    """What lines such as `record.loss = loss` give to an object of the user's."""
    if not isinstance(node, ast.Name) or not any(called_name(one) in code.definitions for one in code.origins(node)):
        return []
    parents = (code.parents[load] for binding in code.reaching(node) for load in code.readers(binding))
    targets = (parent for parent in parents if isinstance(parent, ast.Attribute) and is_stored(parent))
    return [(target.attr, value) for target in targets for value in code.assigned(target) or []]


def _terms_of(node: ast.expr) -> list[ast.expr]:
    """What a sum or a concatenation is made of. Empty for any other computation."""
    match node:
        case ast.BinOp(left=left, right=right):
            return [left, right]
        case ast.Subscript(value=inner) | ast.Starred(value=inner):
            return [inner]
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return parts
        case ast.Call(args=args) if called_name(node) in (*_JOINING, "maximum", "minimum", "max", "min", "lerp"):
            return args
    return []


def _only_term(code: Code, node: ast.BinOp) -> ast.expr | None:
    """`loss` of `0.1 * loss`, which is a smaller thing to change than the whole."""
    sides = [side for side in (node.left, node.right) if sort_of(code, side) is not Sort.PLAIN]
    return sides[0] if len(sides) == 1 else None


def sort_of(code: Code, node: ast.expr, seen: set[ast.expr] | None = None) -> Sort:
    seen = set() if seen is None else seen
    if node in seen:
        return Sort.PLAIN
    seen.add(node)
    sorts = [_sort_of_origin(code, origin, seen) for origin in code.origins(node)]
    added = (code.parents[binding] for binding in code.reaching(node))
    sorts += [sort_of(code, statement.value, seen) for statement in added if isinstance(statement, ast.AugAssign)]
    return max(sorts, default=Sort.PLAIN)


def _sort_of_origin(code: Code, node: ast.expr, seen: set[ast.expr]) -> Sort:
    def highest(*parts: ast.expr) -> Sort:
        return max((sort_of(code, part, seen) for part in parts), default=Sort.PLAIN)

    match node:
        case ast.Constant() | ast.JoinedStr() | ast.Attribute(attr="shape" | "ndim"):
            return Sort.PLAIN
        case ast.Name():
            bindings = code.reaching(node)
            return Sort.PLAIN if bindings and all(_counts(code, one) for one in bindings) else Sort.UNKNOWN
        case ast.Compare(left=left):
            return min(highest(left), Sort.ARRAY)
        case ast.BinOp(left=left, right=right):
            return highest(left, right)
        case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
            return highest(inner)
        case ast.Attribute(attr="data" | "grad", value=owner) if last_name(owner) != "self":
            return Sort.ARRAY
        case ast.Attribute(attr="loss" | "logits" | "last_hidden_state" | "pooler_output"):
            return Sort.COMPUTED
        case ast.Call(func=func):
            called, package = last_name(func), code.dotted(func).partition(".")[0]
            is_method = isinstance(func, ast.Attribute) and not package
            if called in (_PLAIN_METHODS if is_method else _PLAIN_FUNCTIONS) or package in _PLAIN_MODULES:
                return Sort.PLAIN
            if called in _WITHOUT_GRAPH or _NEW_ARRAYS.fullmatch(called) or package in ("numpy", "scipy", "sklearn"):
                return Sort.ARRAY
            if isinstance(func, ast.Name) and called in _PASSING_ON:
                return highest(*node.args[:1])
            if isinstance(func, ast.Attribute) and is_method and sort_of(code, func.value, {*seen}) is Sort.ARRAY:
                return max(Sort.ARRAY, highest(*arguments_in(node)))
            return Sort.COMPUTED
    return Sort.UNKNOWN


def _counts(code: Code, binding: ast.AST) -> bool:
    """Whether it is a loop's counter."""
    parent = code.parents[binding]
    if isinstance(parent, ast.Tuple) and parent.elts[0] is binding:
        return called_name(getattr(code.parents[parent], "iter", parent)) == "enumerate"
    return called_name(getattr(parent, "iter", parent)) in ("range", "trange", "count")


def unpacked_from(code: Code, node: ast.expr) -> list[ast.expr]:
    """The calls whose results the variable is one of, as in `output, state = rnn(inputs)`."""
    statements = (code.statement_of(binding) for binding in code.reaching(node) if code.assigned(binding) is None)
    return [one.value for one in statements if isinstance(one, ast.Assign) and isinstance(one.value, ast.Call)]


def measured_shape(case: Case, part: Part) -> str | None:
    """The shape that this field's arrays were seen to have. Empty if it has none, and None if it was not seen."""
    fields = case.holder.fields if case.holder else []
    fields = [*fields, *(inner for field in fields for inner in field.fields)]
    shapes = (field.shape or "" for field in fields if part.steps and field.name == part.steps[-1])
    return next(shapes, None)


def is_view(code: Code, node: ast.expr) -> bool:
    """Whether the source shows that it may be a part of a larger array, and share that array's memory."""
    for origin in code.origins(node):
        match origin:
            case ast.Subscript(slice=key) if not isinstance(getattr(key, "value", None), str):
                return True
            case ast.Call() if called_name(origin) in _SLICING:
                return True
            case ast.Call(func=ast.Attribute(value=owner, attr=method), args=args) if method in _SHARING:
                inner = args[0] if args and code.dotted(owner) else owner
                if origin not in code.inputs(inner) and is_view(code, inner):
                    return True
            case ast.Attribute(value=owner, attr="T" | "values" | "data") if origin not in code.inputs(owner):
                if is_view(code, owner):
                    return True
    return False


def effects_of(code: Code, node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that may do more than make a value, such as training or drawing a random number."""
    if isinstance(node, ast.Await | ast.NamedExpr | ast.Yield | ast.YieldFrom):
        return [node]
    if isinstance(node, ast.Call):
        called, full = called_name(node), code.dotted(node.func)
        is_record = bool(code.record_fields(node)) and all(_only_assigns(one) for one in code.callees(node))
        is_numpys = full.startswith("numpy.") and not re.search("random|save|copyto|put|fill", full)
        is_known = (called in _PURE and not code.callees(node)) or is_numpys or full.startswith("time.")
        if not (is_record or is_known) or "out" in (word.arg for word in node.keywords):
            return [node]
    inner = [effect for child in ast.iter_child_nodes(node) for effect in effects_of(code, child)]
    is_conditional = isinstance(node, (*COMPREHENSIONS, ast.IfExp, ast.BoolOp, ast.Lambda))
    return [node] if inner and is_conditional and isinstance(node, ast.expr) else inner


def is_task(code: Code, node: ast.expr) -> bool:
    """asyncio keeps its tasks only weakly, so a collection of them has a purpose even if nothing reads it."""
    return any(called_name(origin) in ("create_task", "ensure_future") for origin in code.origins(node))


def _only_assigns(function: Function) -> bool:
    return not any(isinstance(node, ast.Call | ast.Subscript | ast.AugAssign) for node in ast.walk(function))


def is_fixed_at(code: Code, size: ast.expr, statement: ast.stmt) -> bool:
    """Whether the expression never changes, and can be written at that statement."""
    for node in ast.walk(size):
        if isinstance(node, ast.Call) or (isinstance(node, ast.Subscript) and not _is_setting(code, node)):
            return False
        bindings = code.reaching(node)
        if len(bindings) > 1 or any(not isinstance(one, ast.arg) and code.loop_of(one) for one in bindings):
            return False
        if isinstance(node, ast.Attribute) and any(_is_in_method(code, binding) for binding in bindings):
            return False
        if isinstance(node, ast.Name):
            scopes = [code.scope_of(binding) for binding in bindings] or [code.module_of(node)]
            if node.id == "self" and code.class_of(node) is code.class_of(statement):
                continue
            is_late = any(getattr(one, "lineno", 0) > statement.lineno for one in bindings)
            if not code.is_inside(statement, scopes[0]) or (is_late and scopes[0] is code.scope_of(statement)):
                return False
            # A function that is called for each entry may be given another size each time.
            if bindings and scopes[0] is code.function_of(statement) and not code.loop_of(statement):
                return False
    return True


def _is_setting(code: Code, node: ast.Subscript) -> bool:
    """Whether it is like `config["window"]`, and no line changes that dict."""
    name = last_name(node.value)
    if not (name and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)):
        return False
    owners = (code.parents[one] for one in code.nodes if last_name(one) == name)
    return not any(
        (isinstance(owner, ast.Subscript) and is_stored(owner)) or last_name(owner) in ("update", "pop", "clear")
        for owner in owners
    )


def _is_in_method(code: Code, node: ast.AST) -> bool:
    function = code.function_of(node)
    return function is not None and function.name != "__init__"


def may_vary(nodes: Iterable[ast.AST]) -> bool:
    """Whether running these again may give another result. Random numbers from a seed that they set do not."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    is_seeded = any(called_name(call) in _SEEDING and call.args for call in calls)
    return any(
        _CHANGING.fullmatch(called_name(call)) or (_RANDOM.search(called_name(call)) and not is_seeded)
        for call in calls
    )


def loss_inputs(code: Code) -> set[ast.AST]:
    """Every node that a gradient may be taken through."""
    roots: list[ast.AST] = []
    for call in filter(takes_gradient, code.calls):
        roots += [call.func, *call.args[:1]]
    by_library = [one for name in TRAINING_HOOKS for one in code.functions_named(ast.Name(name))]
    if roots or by_library or any(called_name(call) in ("fit", "Trainer") for call in code.calls):
        by_library += code.functions_named(ast.Name("forward"))
    roots += [value for function in by_library for value in code.returns(function)]
    return code.inputs(*roots, stops=WITHOUT_GRAPH)


def is_never_trained(code: Code, node: ast.AST, store: Store, trained: set[ast.AST]) -> bool:
    """Whether no gradient goes through what the store keeps.

    A module's attribute often feeds its result only in evaluation. If training went through it as well, the second
    backward() would fail, unless it is told to retain the graph.
    """
    retains = any(word.arg in ("retain_graph", "create_graph") for call in code.calls for word in call.keywords)
    is_repeated = all(code.loop_of(call) or code.function_of(call) for call in filter(takes_gradient, code.calls))
    return node not in trained or (isinstance(store.target, ast.Attribute) and is_repeated and not retains)


TRAINING_HOOKS = ("training_step", "compute_loss")  # A library takes the gradient of what these return.


def takes_gradient(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) in ("backward", "manual_backward", "grad")
