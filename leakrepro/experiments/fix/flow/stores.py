"""Find the statements that put something into the diagnosis's holder."""

import ast
import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.record.inspection import Holder
from leakrepro.source.program import Name
from leakrepro.source.syntax import called_name, last_name, own_expressions, targets_of

ANY = "*"  # In a path, this is an index or a key that is not a constant.
Steps = tuple[str, ...]  # the keys, positions and attributes that lead from a container to one of its parts

# With these causes, the memory goes when the program keeps less.
_KEEPING = (
    causes.RETAINED_ARRAYS, causes.PYTHON_OBJECTS, causes.RETAINED_GRAPH, causes.PINNED_VIEWS, causes.FRAGMENTATION,
    causes.OPEN_DESCRIPTORS, causes.NATIVE_MEMORY, causes.OUTSIDE_MALLOC, causes.SHARED_MAPPINGS, causes.THREADS,
    causes.OTHER_PROCESSES, causes.SHM_FULL, causes.FILLING_BUFFER,
)  # fmt: skip


class Way(enum.Enum):
    APPENDS = enum.auto()  # one entry
    EXTENDS = enum.auto()  # The value has the entries.
    SETS = enum.auto()  # under a key or an index
    UPDATES = enum.auto()  # by arithmetic in place
    ASSIGNS = enum.auto()


_METHODS = dict.fromkeys(("append", "appendleft", "add", "insert", "put", "put_nowait"), Way.APPENDS)
_METHODS |= {"extend": Way.EXTENDS, "update": Way.EXTENDS, "setdefault": Way.SETS}
_METHODS |= dict.fromkeys(("add_", "sub_", "copy_", "lerp_", "index_add_", "index_copy_", "scatter_add_"), Way.UPDATES)


class Store(NamedTuple):
    statement: ast.stmt
    target: ast.expr  # the container, or what is assigned
    value: ast.expr
    way: Way
    key: ast.expr | None = None
    is_in_lambda: bool = False  # Then only its value can be changed, and not its statement.

    @property
    def adds(self) -> bool:
        return self.way in (Way.APPENDS, Way.EXTENDS, Way.SETS)

    @property
    def is_append(self) -> bool:
        return isinstance(self.statement, ast.Expr) and called_name(self.statement.value) == "append"


def root_of(node: ast.expr) -> tuple[ast.expr, Steps]:
    """`rows` and ("loss", ANY) for `rows["loss"][epoch]`."""
    match node:
        case (
            ast.Subscript(value=outer, slice=key)
            | ast.Call(func=ast.Attribute(value=outer, attr="setdefault" | "get"), args=[key, *_])
        ):
            root, steps = root_of(outer)
            return root, (*steps, step_of(key))
        case ast.Attribute(value=outer, attr="data"):
            return root_of(outer) if last_name(outer) != "self" else (node, ())
        case ast.Call(func=ast.Attribute(value=outer, attr=method)) if method.endswith("_"):
            return root_of(outer)  # A tensor's method that works in place returns that tensor.
    return node, ()


def step_of(key: ast.expr | None) -> str:
    return str(key.value) if isinstance(key, ast.Constant) else ANY


def stores_in(code: Code, statement: ast.AST) -> Iterator[Store]:
    if isinstance(statement, ast.stmt):
        for node in own_expressions(statement):
            if isinstance(node, ast.Lambda) and (store := _store_by(code, statement, node.body)):
                yield store._replace(is_in_lambda=True)
    match statement:
        case ast.Expr(value=call) if store := _store_by(code, statement, call):
            yield store
        case ast.AugAssign(target=target, value=value):
            is_list = isinstance(value, ast.List | ast.ListComp | ast.Tuple)
            is_list |= any(isinstance(origin, ast.List) for origin in code.origins(target))
            yield Store(statement, target, value, Way.EXTENDS if is_list else Way.UPDATES)
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            targets = targets_of(statement)
            targets = [part for target in targets for part in getattr(target, "elts", [target])]
            targets = [part.value if isinstance(part, ast.Starred) else part for part in targets]
            is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(targets) > 1
            for number, one in enumerate(targets):
                part = value.elts[number] if isinstance(value, ast.Tuple) and is_paired else value
                if isinstance(one, ast.Subscript):
                    yield Store(statement, one.value, part, Way.SETS, one.slice)
                else:
                    yield Store(statement, one, part, Way.ASSIGNS)


def _store_by(code: Code, statement: ast.stmt, call: ast.expr) -> Store | None:
    match call:
        case ast.Call(func=ast.Attribute(value=target, attr=method), args=[first, *_] as args) if method in _METHODS:
            classes = (code.definitions.get(called_name(origin), []) for origin in code.origins(target))
            is_users = code.callees(call) and (last_name(target) == "self" or any(classes))
            if not is_users and not code.dotted(target).startswith(("torch.", "sys.", "os.")):
                value = args[-1] if method in ("insert", "setdefault") or "index" in method else first
                return Store(statement, target, value, _METHODS[method], first if method == "setdefault" else None)
    return None


def stores_to(code: Code, name: Name | None) -> list[Store]:
    mentions = (*code.loads[name], *code.bindings[name]) if name else ()
    statements = sorted({code.statement_of(node) for node in mentions}, key=code.line_of)
    stores = (store for statement in statements for store in stores_in(code, statement))
    return [store for store in stores if name_of(code, store) == name]


def name_of(code: Code, store: Store) -> Name | None:
    return code.name_of(root_of(store.target)[0])


def blamed_statements(case: Case) -> list[ast.stmt]:
    """The statements on the line to change, and then those on the line that allocates."""
    found = case.diagnosis
    lines = [(found.file or "", found.line or 0), (found.allocated_file or "", found.allocated_line or 0)]
    return [statement for line in lines for statement in code_of(case).statements_at(line)[-1:]]


def holder_of(case: Case) -> Holder | None:
    """The diagnosis's holder. If it names none, the user's largest autograd graph may still be a part of the leak."""
    if case.diagnosis.holder or not case.record.inspection:
        return case.holder
    seen = (found for snapshot in case.record.inspection.snapshots for found in snapshot.holders)
    return max((found for found in seen if not found.is_foreign and found.after.graph_nodes), key=_nodes, default=None)


def _nodes(holder: Holder) -> int:
    return holder.after.graph_nodes


def keeps_graph(case: Case) -> bool:
    holder = holder_of(case)
    has_grown = holder is not None and holder.after.graph_nodes > holder.before.graph_nodes
    return has_grown or case.diagnosis.cause == causes.RETAINED_GRAPH.name


def holder_stores(case: Case) -> list[Store]:
    """The statements that give the holder something, in the order of the source. Empty if a library does."""
    code, blamed, holder = code_of(case), blamed_statements(case), holder_of(case)
    if case.diagnosis.cause and case.diagnosis.cause not in (cause.name for cause in _KEEPING):
        return []
    on_line = [store for statement in blamed[:1] for store in stores_in(code, statement)]
    path = holder.path if holder else case.diagnosis.holder or ""
    words = _with_default(code, path) + re.findall(r"[A-Za-z_]\w*", re.sub(r"\[[^]]*]", "", path))[::-1]
    keys = tuple(re.findall(r"\['([^']*)']", path))
    # The path may go on into the entries, or begin at the object that has the holder, so its last word comes first.
    for word in words[: 1 if holder and holder.is_foreign else None]:
        names = [name_of(code, store) for store in on_line if last_name(root_of(store.target)[0]) == word]
        names += [code.variable(holder.function if holder else None, word)] if word == words[-1] else []
        names += [name for name in list(code.bindings) if name and name.text.lstrip(".") == word]
        for name in names:
            stores = [store for store in stores_to(code, name) if not is_start(code, store)]
            if stores := [store for store in stores if _may_be_under(store, keys)]:
                return stores
    # The holder may be filled under another name, or have none because its memory is native.
    found = [store for store in on_line if store.way is not Way.ASSIGNS or reads_itself(code, store)]
    if not found and not (holder and holder.is_foreign):
        made = {node for statement in blamed for node in ast.walk(statement) if isinstance(node, ast.Call)}
        adding = (store for node in code.nodes for store in stores_in(code, node) if store.adds)
        found = [store for store in adding if made and not made.isdisjoint(code.inputs(store.value))]
    return [store for store in stores_to(code, name_of(code, found[0])) if not is_start(code, store)] if found else []


def reads_itself(code: Code, store: Store) -> bool:
    return name_of(code, store) in map(code.name_of, ast.walk(store.value))


def _with_default(code: Code, path: str) -> list[str]:
    """The parameter whose default value a path such as `fit.__defaults__[0]` leads to."""
    found = re.search(r"(\w+)\.__defaults__\[(\d+)]$", path)
    functions = code.functions_named(ast.Name(found[1])) if found else []
    with_defaults = (one.args.args[len(one.args.args) - len(one.args.defaults) :] for one in functions)
    return [some[int(found[2])].arg for some in with_defaults if found and int(found[2]) < len(some)]


def _may_be_under(store: Store, keys: Steps) -> bool:
    steps = root_of(store.target)[1] + ((step_of(store.key),) if store.key else ())
    return not keys or not steps or steps[0] in (ANY, *keys)


def is_start(code: Code, store: Store) -> bool:
    """Whether it only gives the variable a first value, which is empty, or is made outside all that repeats."""
    if store.way is not Way.ASSIGNS and not (store.way is Way.SETS and isinstance(store.key, ast.Constant)):
        return False
    if is_empty(store.value) or isinstance(store.value, ast.Constant):
        return True
    function = code.function_of(store.statement)
    is_once = function is None or function.name == "__init__" or isinstance(store.target, ast.Name)
    name = name_of(code, store)
    is_global = function and name and isinstance(store.target, ast.Name) and name.scope is not function
    return is_once and not reads_itself(code, store) and not is_global and not code.loop_of(store.statement)


def is_empty(node: ast.expr) -> bool:
    """Whether it makes a new container that has no data in it."""
    match node:
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts):
            return all(is_empty(part) or isinstance(part, ast.Constant) for part in parts)
        case ast.ListComp(elt=part) | ast.DictComp(value=part):
            return is_empty(part)
        case ast.BinOp(left=ast.List() as part, op=ast.Mult()):
            return is_empty(part)
        case ast.Call(args=args, keywords=keywords):
            called = called_name(node)
            is_field = called == "field" and "default_factory" in (word.arg for word in keywords)
            return is_field or called == "defaultdict" or (called in _CONTAINERS and not args)
    return False


_CONTAINERS = ("list", "dict", "set", "deque", "OrderedDict", "Counter", "Queue", "SimpleQueue")
