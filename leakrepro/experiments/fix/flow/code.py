"""Link each name in the user's files to the assignments that can give it its value."""

import ast
import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.source.program import Name, Program
from leakrepro.source.scopes import bound_by
from leakrepro.source.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    IMPORTS,
    LOOPS,
    Function,
    called_name,
    inner_statements,
    last_name,
)

# A variable or an attribute that is assigned, a parameter, or the name in an `except`.
Binding = ast.AST


def code_of(case: Case) -> "Code":
    return _code_of(tuple(case.sources.values()))


@functools.lru_cache(maxsize=1)
def _code_of(sources: tuple[Source, ...]) -> "Code":
    return Code(sources)


class Code(Program):
    def __init__(self, sources: tuple[Source, ...]) -> None:
        trees = {}
        for source in sources:
            with contextlib.suppress(SyntaxError):  # The program's Python may be newer than ours.
                trees[str(source.path)] = ast.parse(source.content)
        super().__init__(trees)
        self.sources = {trees[str(source.path)]: source for source in sources if str(source.path) in trees}
        self.unparsed = "\n".join(source.module.code for source in sources if str(source.path) not in trees)
        self.nodes = [node for tree in trees.values() for node in sorted(ast.walk(tree), key=position_of)]
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self._calls_by_name: defaultdict[str, list[ast.Call]] = defaultdict(list)
        for call in self.calls:
            self._calls_by_name[called_name(call)].append(call)
        self.imports = {  # the full name of what each imported name means
            bound_by(alias): _full_name(node, alias)
            for node in self.nodes
            if isinstance(node, IMPORTS)
            for alias in node.names
        }
        self.loads: defaultdict[Name | None, list[ast.expr]] = defaultdict(list)
        self.bindings: defaultdict[Name | None, list[Binding]] = defaultdict(list)
        self._reaching: dict[ast.AST, list[Binding]] = {}
        self._origins: dict[ast.expr, list[ast.expr]] = {}
        self._following: set[ast.expr] = set()  # the chain that `origins` is on
        for node in self.nodes:
            if isinstance(node, ast.ExceptHandler) and node.name:
                self._variables[self.function_of(node)].add(node.name)
        for node in self.nodes:
            self._add(node)

    def _add(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name | ast.Attribute):
            parent = self.parents[node]
            if isinstance(node.ctx, ast.Load) or isinstance(parent, ast.AugAssign):
                self.loads[self.name_of(node)].append(node)
            if isinstance(node.ctx, ast.Store):
                self.bindings[self.name_of(node)].append(node)
        elif isinstance(node, ast.arg) or (isinstance(node, ast.ExceptHandler) and node.name):
            self.bindings[self.name_of(node)].append(node)

    def name_of(self, node: ast.AST) -> Name | None:
        if isinstance(node, ast.arg):
            return Name(self.function_of(node), node.arg)
        if isinstance(node, ast.ExceptHandler):
            return Name(self.function_of(node), node.name or "")
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            owner = next(outer for outer in self.ancestors(node) if isinstance(outer, _SCOPES))
            if isinstance(owner, ast.ClassDef):
                return Name(None, f".{node.id}")
        if isinstance(node, ast.Attribute) and self.dotted(node.value).rpartition(".")[2] in self._modules:
            return Name(None, node.attr)
        name = super().name_of(node)
        module, _, original = self.dotted(node).rpartition(".")
        if isinstance(node, ast.Name) and module.rpartition(".")[2] in self._modules:
            return Name(None, original)
        return name

    def dotted(self, node: ast.AST) -> str:
        """The full name of something imported, such as numpy.mean for `np.mean`. Empty for anything else."""
        if isinstance(node, ast.Attribute):
            owner = self.dotted(node.value)
            return owner and f"{owner}.{node.attr}"
        if isinstance(node, ast.Name) and node.id in self.imports and super().name_of(node) == Name(None, node.id):
            return self.imports[node.id]
        return ""

    def has_package(self, *packages: str) -> bool:
        return any(name.partition(".")[0] in packages for name in self.imports.values())

    # ---- Places ----

    def source_of(self, node: ast.AST) -> Source:
        return next(source for tree, source in self.sources.items() if tree is self.module_of(node))

    def place(self, node: ast.AST) -> str:
        return f"{self.source_of(node).path.name}:{position_of(node)[0]}"

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def block_of(self, statement: ast.AST) -> list[ast.stmt]:
        """The list of statements that this one is in."""
        fields = (value for _, value in ast.iter_fields(self.parents[statement]) if isinstance(value, list))
        return next(block for block in fields if statement in block)

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef)), None)

    def is_inside(self, node: ast.AST, outer: ast.AST) -> bool:
        return node is outer or outer in self.ancestors(node)

    def loop_of(self, node: ast.AST) -> ast.For | ast.AsyncFor | ast.While | None:
        """The innermost loop around the node, within its function."""
        return next(reversed(self.loops_around(self.statement_of(node))), None)

    # ---- From a name to its assignments, and back ----

    def reaching(self, load: ast.AST) -> list[Binding]:
        """The bindings that can have given this variable or attribute its value."""
        if load not in self._reaching:
            name = self.name_of(load)
            found = self.bindings[name] if name else []
            if name and isinstance(load, ast.Name):
                found = self._last_before(load, found)
            self._reaching[load] = [binding for binding in found if self._may_share_owner(load, binding)]
        return self._reaching[load]

    def readers(self, binding: Binding) -> list[ast.expr]:
        return [load for load in self.loads[self.name_of(binding)] if binding in self.reaching(load)]

    def _last_before(self, load: ast.Name, bindings: list[Binding]) -> list[Binding]:
        """Go back from the load, block by block, until a binding that is sure to have run."""
        inline = {binding: owner for binding in bindings if (owner := self._inline_owner(binding))}
        for outer in self.ancestors(load):
            is_outside = isinstance(outer, COMPREHENSIONS) and self.is_inside(load, outer.generators[0].iter)
            if outer in inline.values() and not is_outside:
                return [binding for binding, owner in inline.items() if owner is outer]
        scope, bindings = self.scope_of(load), [binding for binding in bindings if binding not in inline]
        found = [binding for binding in bindings if self.scope_of(binding) is not scope]
        if found and isinstance(scope, ast.Module):  # Another file may have a variable of its own by that name.
            here = [binding for binding in bindings if self.module_of(binding) is scope]
            if here and load.id not in self.imports:
                found = [binding for binding in found if binding in here or self.function_of(binding)]
        own = [binding for binding in bindings if self.scope_of(binding) is scope]
        for node in (load, *self.ancestors(load)):
            if node is scope:
                break
            if isinstance(node, (*LOOPS, ast.Try)):
                is_in_body = any(self.is_inside(load, part) for part in node.body)
                targets = [binding for binding in own if self.is_inside(binding, getattr(node, "target", load))]
                if is_in_body and targets and not isinstance(node, ast.While | ast.Try):
                    return list(dict.fromkeys(found + targets))
                if not (is_in_body and isinstance(node, ast.Try)):
                    found += [binding for binding in own if self.is_inside(binding, node)]
            if node in own and isinstance(node, ast.ExceptHandler):
                return [*found, node]
            if isinstance(node, ast.stmt):
                found += [binding for binding in own if self._is_in_header(binding, node)]
                block = self.block_of(node)
                for before in reversed(block[: block.index(node)]):
                    inside = [binding for binding in own if self.is_inside(binding, before)]
                    found += inside
                    if inside and isinstance(before, ast.Assign | ast.AnnAssign) and before.value:
                        return list(dict.fromkeys(found))
        return list(dict.fromkeys(found + [binding for binding in own if isinstance(binding, ast.arg)]))

    def _is_in_header(self, binding: Binding, statement: ast.stmt) -> bool:
        """Whether `:=`, `with` or `for` binds it in this statement, before the rest of the statement runs."""
        if isinstance(binding, ast.arg | ast.ExceptHandler) or self.statement_of(binding) is not statement:
            return False
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
        return not is_assignment or isinstance(self.parents[binding], ast.NamedExpr)

    def _inline_owner(self, binding: Binding) -> ast.AST | None:
        """The comprehension or the lambda whose own variable it is."""
        for outer in self.ancestors(binding):
            if isinstance(outer, ast.comprehension | ast.arguments):
                return None if isinstance(self.parents[outer], FUNCTIONS) else self.parents[outer]
            if not isinstance(outer, ast.Tuple | ast.List | ast.Starred):
                return None
        return None

    def _may_share_owner(self, load: ast.AST, binding: Binding) -> bool:
        """Two unrelated classes may each have a `self.rows`."""
        if not all(isinstance(node, ast.Attribute) and last_name(node.value) == "self" for node in (load, binding)):
            return True
        classes = {self.class_of(load), self.class_of(binding)}
        bases = {last_name(base) for owner in classes if owner for base in owner.bases}
        return len(classes) == 1 or None in classes or not bases.isdisjoint(self.definitions)

    # ---- Calls ----

    def callees(self, call: ast.Call) -> list[Function]:
        """The user's functions that the call may run. `np.mean` is none of them, even if the user has a `mean`."""
        if (full := self.dotted(call.func)) and self._modules.isdisjoint(full.split(".")):
            return []
        return self.functions_named(call.func)

    def callers(self, function: Function) -> list[ast.Call]:
        owner = self.parents[function]
        name = owner.name if function.name == "__init__" and isinstance(owner, ast.ClassDef) else function.name
        return [call for call in self._calls_by_name[name] if function in self.callees(call)]

    def arguments(self, call: ast.Call, function: Function) -> dict[ast.arg, ast.expr]:
        """What the call gives to each parameter. One that gets its value through * or ** is left out."""
        signature = function.args
        positional = [*signature.posonlyargs, *signature.args]
        is_static = "staticmethod" in map(called_name, function.decorator_list)
        if isinstance(self.parents[function], ast.ClassDef) and not is_static:
            positional = positional[1:]
        found: dict[ast.arg, ast.expr] = {}
        for parameter, value in zip(positional, call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            found[parameter] = value
        named = {parameter.arg: parameter for parameter in (*signature.args, *signature.kwonlyargs)}
        return found | {named[word.arg]: word.value for word in call.keywords if word.arg and word.arg in named}

    def returns(self, function: Function) -> list[ast.expr]:
        return [node.value for node in inner_statements(function) if isinstance(node, ast.Return) and node.value]

    def record_fields(self, call: ast.Call) -> dict[str, ast.expr]:
        """The fields that the call gives to a new object, by name. Empty if it is not known to make one."""
        called, names = last_name(call.func), []
        keywords = {word.arg: word.value for word in call.keywords if word.arg}
        if called in ("dict", "OrderedDict", "SimpleNamespace"):
            return keywords
        for function in self.callees(call):
            if function.name == "__init__":
                given = {parameter.arg: value for parameter, value in self.arguments(call, function).items()}
                kept = (node for node in ast.walk(function) if isinstance(node, ast.Attribute) and is_stored(node))
                values = {node.attr: last_name(value) for node in kept for value in self.assigned(node) or []}
                return {field: given[value] for field, value in values.items() if value in given}
        for owner in self.definitions.get(called, []):
            if isinstance(owner, ast.ClassDef):
                names = [last_name(part.target) for part in owner.body if isinstance(part, ast.AnnAssign)]
        for binding in self.bindings[Name(None, called)]:
            match self.assigned(binding):
                case [ast.Call(func=maker, args=[_, ast.Constant(value=str(text))])] if _is_namedtuple(maker):
                    names = text.replace(",", " ").split()
                case [ast.Call(func=maker, args=[_, ast.List() | ast.Tuple() as listed])] if _is_namedtuple(maker):
                    names = [str(getattr(part, "value", "")) for part in listed.elts]
        return dict(zip(names, call.args, strict=False)) | keywords if names else {}

    # ---- Values ----

    def assigned(self, binding: Binding) -> list[ast.expr] | None:
        """The expressions that the binding is given as they are. None if they are not known."""
        match self.parents[binding]:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                return [value]
            case ast.AugAssign():
                return []
            case ast.arguments() as signature if isinstance(binding, ast.arg):
                function = self.parents[signature]
                if not isinstance(function, FUNCTIONS):
                    return None
                default = default_of(signature, binding)
                given = [self.arguments(call, function).get(binding, default) for call in self.callers(function)]
                return [value for value in given if value] if given and all(given) else None
            case ast.Tuple(elts=targets) as whole:
                wholes = [part for value in self.assigned(whole) or [] for part in self.origins(value)]
                tuples = [
                    part.elts for part in wholes if isinstance(part, ast.Tuple) and len(part.elts) == len(targets)
                ]
                position = next(number for number, target in enumerate(targets) if target is binding)
                return [parts[position] for parts in tuples] if tuples and len(tuples) == len(wholes) else None
            case ast.For(iter=items) | ast.comprehension(iter=items):
                lists = self.origins(items)
                entries = [part.elt for part in lists if isinstance(part, ast.ListComp | ast.GeneratorExp)]
                return entries if len(entries) == len(lists) else None
        return None

    def origins(self, node: ast.expr) -> list[ast.expr]:
        """The expressions that make this one's value, through variables, parameters and the user's functions."""
        if node in self._following:
            return []
        if self._following:
            return self._origins_within(node)
        if node not in self._origins:
            self._origins[node] = self._origins_within(node)
        return self._origins[node]

    def _origins_within(self, node: ast.expr) -> list[ast.expr]:
        self._following.add(node)
        try:
            before = self._comes_from(node)
            return [node] if before is None else list(dict.fromkeys(o for one in before for o in self.origins(one)))
        finally:
            self._following.discard(node)

    def _comes_from(self, node: ast.expr) -> list[ast.expr] | None:
        if len(self._following) > _DEEPEST:
            return None
        match node:
            case ast.Name() | ast.Attribute():
                values = [self.assigned(binding) for binding in self.reaching(node)]
                return [one for some in values for one in some or []] if any(values) and None not in values else None
            case ast.IfExp(body=first, orelse=second):
                return [first, second]
            case ast.Await(value=value):
                return [value]
            case ast.Call():
                return [value for function in self.callees(node) for value in self.returns(function)] or None
        return None

    def inputs(self, *nodes: ast.AST, stops: frozenset[str] = frozenset()) -> set[ast.AST]:
        """Every node and binding that these are computed from, but for what is given to a call named in `stops`."""
        found: set[ast.AST] = set()
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in found and not (isinstance(node, ast.Call) and called_name(node) in stops):
                found.add(node)
                waiting += self._direct_inputs(node)
        return found

    def _direct_inputs(self, node: ast.AST) -> Iterator[ast.AST]:
        if isinstance(node, ast.arg) or is_stored(node):
            given = self.assigned(node)
            parent = self.parents[node]
            if isinstance(parent, ast.AugAssign):
                yield from (parent.value, *self.reaching(node))
            elif given is not None:
                yield from given
            elif isinstance(parent, ast.Tuple | ast.List | ast.Starred):
                yield parent
            elif source := getattr(parent, "value", None) or getattr(parent, "iter", None):
                yield source
        elif isinstance(node, ast.expr | ast.keyword):
            yield from ast.iter_child_nodes(node)
            yield from self.reaching(node)
            if isinstance(node, ast.Call):
                yield from (value for function in self.callees(node) for value in self.returns(function))

    def is_constant(self, node: ast.AST) -> bool:
        """Whether it means the same wherever and whenever it is written in its file."""
        own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
        for name in (part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id not in own):
            bindings = self.bindings[self.name_of(name)]
            statements = [self.statement_of(binding) for binding in bindings]
            # A setting at the top of the file is assigned before any function runs.
            is_setting = (
                len(bindings) == 1 and name.id.isupper() and self.parents[statements[0]] is self.module_of(name)
            )
            if bindings and not (is_setting and isinstance(getattr(statements[0], "value", None), ast.Constant)):
                return False
        return True

    def unused_name(self, wanted: str) -> str:
        taken = {last_name(node) for node in self.nodes} | set(self.imports) | set(self.definitions)
        while wanted in taken:
            wanted += "_"
        return wanted


_SCOPES = (*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef, ast.Module)
_DEEPEST = 12  # Names are matched loosely, so a longer chain is slow to follow and seldom real.


def position_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def is_same(first: ast.AST, second: ast.AST) -> bool:
    return ast.unparse(first) == ast.unparse(second)


def default_of(signature: ast.arguments, parameter: ast.arg) -> ast.expr | None:
    positional = zip(reversed([*signature.posonlyargs, *signature.args]), reversed(signature.defaults), strict=False)
    return dict([*positional, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)]).get(parameter)


def _is_namedtuple(maker: ast.expr) -> bool:
    return last_name(maker) == "namedtuple"


def _full_name(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    if isinstance(statement, ast.ImportFrom):
        return f"{statement.module}.{alias.name}" if statement.module else alias.name
    return alias.name if alias.asname else bound_by(alias)
