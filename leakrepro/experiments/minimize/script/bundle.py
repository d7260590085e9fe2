"""Make one script of a script, its arguments and the user's own modules that it imports."""

import ast
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.experiments.altered.target import Target
from leakrepro.experiments.minimize.script.places import after_head, portable_arguments, without_place
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    becomes,
    changed,
    edited,
    free_name,
    id_of,
    marked,
    parse_statement,
    remove,
)
from leakrepro.experiments.minimize.trees.renaming import renaming
from leakrepro.experiments.minimize.trees.tidy import with_missing_imports
from leakrepro.source.files import PARSE_ERRORS, parse, read_source
from leakrepro.source.index import FileIndex
from leakrepro.source.scopes import bound_by, local_names
from leakrepro.source.syntax import IMPORTS, all_statements, dotted_root, statements_in_scope


class Bundle(NamedTuple):
    tree: ast.Module
    modules: list[str]
    places: dict[tuple[str, int], int]  # the id of the statement at each file and line


def bundle(target: Target, modules: Mapping[str, Path]) -> Bundle:
    """Join the script and those of the user's modules. The arguments are written in, so that it needs none."""
    assert target.script
    arguments = portable_arguments(target.script_arguments, target.cwd)
    bundler = _Bundler(modules)
    first = [parse_statement("import sys"), parse_statement(f"sys.argv[1:] = {arguments!r}")] if arguments else []
    first += bundler.load_package(target.package)
    tree = with_missing_imports(
        after_head(bundler.add("__main__", target.script, target.source, target.package), first)
    )
    return Bundle(tree, [name for name in bundler.exports if name != "__main__"], bundler.places)


class _Bundler:
    def __init__(self, modules: Mapping[str, Path]) -> None:
        self._modules = modules
        self._added: set[Path] = set()
        self.places: dict[tuple[str, int], int] = {}
        self.exports: dict[str, dict[str, str]] = {}  # by module: what each of its names is called in the bundle
        self._meanings: dict[str, str] = {}  # for each name in the bundle, the module or the import that it is from

    def load_package(self, package: str) -> list[ast.stmt]:
        """The code that `python -m` runs before a module in that package."""
        parts = package.split(".") if package else []
        if parts and not self._modules:
            return [marked(parse_statement(f"import {package}"), "start-up")]
        return [statement for count in range(len(parts)) for statement in self._load(".".join(parts[: count + 1]))]

    def add(self, name: str, path: Path, source: str, package: str) -> ast.Module:
        """The module's code, with that of each module that it is the first to import."""
        self._added.add(path)
        tree = parse_file(source, path)
        index = FileIndex(tree)
        for line in range(1, source.count("\n") + 2):
            if statement := index.statement_at(line):
                self.places[str(path), line] = id_of(statement)
        is_main = name == "__main__"
        edit: dict[int, Change] = {id_of(node): remove for node in tree.body if _is_left_out(node, is_main)}
        for node in all_statements(tree):
            if isinstance(node, ast.ImportFrom) and node.level and package:
                edit[id_of(node)] = partial(changed, module=_base(node, package), level=0)
        tree = self._with_own_names(name, without_place(edited(tree, edit), path, package), package)
        inlined: list[ast.stmt] = []
        for top in tree.body:
            for statement in (top, *all_statements(top)):
                if isinstance(statement, IMPORTS):
                    for module in self._own_modules(statement, package):
                        inlined += self._load(module)
            inlined.append(top)
        return self._without_own_imports(changed(tree, body=inlined), tree, name, package)

    def _with_own_names(self, module: str, tree: ast.Module, package: str) -> ast.Module:
        """Rename each of the module's names that another module uses for something else."""
        meanings = dict.fromkeys(local_names(tree), module)
        for statement in statements_in_scope(tree):
            if not isinstance(statement, IMPORTS):
                continue
            for alias in statement.names:
                is_whole = isinstance(statement, ast.Import) and not alias.asname
                imported = bound_by(alias) if is_whole else alias.name
                meanings[bound_by(alias)] = f"{getattr(statement, 'module', '')}:{imported}"
                if self._is_own(statement, alias, package):
                    del meanings[bound_by(alias)]  # It will go by the name that it has in its own module.
        names = self.exports[module] = {}
        for name, meaning in sorted(meanings.items()):
            is_free = self._meanings.get(name, meaning) == meaning
            names[name] = name if is_free else free_name(name, {*self._meanings, *meanings})
            self._meanings[names[name]] = meaning
            if not is_free:
                tree = edited(tree, renaming(tree, name, names[name]))
        return tree

    def _own_modules(self, node: ast.Import | ast.ImportFrom, package: str) -> Iterator[str]:
        """The user's modules that the statement runs, in order."""
        base = _base(node, package)
        for alias in node.names:
            parts = [*filter(None, base.split(".")), *alias.name.split(".")]
            modules = (".".join(parts[: count + 1]) for count in range(len(parts)))
            yield from (module for module in modules if module in self._modules)

    def _is_own(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias, package: str) -> bool:
        return any(self._own_modules(changed(statement, names=[alias]), package))

    def _load(self, module: str) -> list[ast.stmt]:
        """The module's code, or nothing if it is in the bundle already."""
        path = self._modules.get(module)
        if module in self.exports or path is None or path in self._added:
            return []
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        return self.add(module, path, read_source(path), package).body

    def _without_own_imports(self, whole: ast.Module, own: ast.Module, module: str, package: str) -> ast.Module:
        """Remove the module's imports of the user's code, and use the bundle's names in place of the imported ones.

        `own` is the module's own code, and `whole` is that with the code of the modules that it imports.
        """
        edit: dict[int, Change] = {}
        aliases: dict[str, str] = {}  # the dotted name that each imported name stands for
        for statement in all_statements(own):
            if not isinstance(statement, IMPORTS):
                continue
            bundled = [alias for alias in statement.names if self._is_own(statement, alias, package)]
            for alias in bundled:
                aliases |= self._dotted_names(alias, _base(statement, package))
            if bundled:
                others = [alias for alias in statement.names if alias not in bundled]
                edit[id_of(statement)] = partial(changed, names=others) if others else remove
        for name, meaning in aliases.items():
            self.exports[module].setdefault(name, self._resolve(meaning) or meaning)
        for name, meaning in aliases.items():
            edit |= self._uses_replaced(own, name, meaning)
        return edited(whole, edit)

    def _dotted_names(self, alias: ast.alias, base: str) -> dict[str, str]:
        """The names that one alias binds, each with the dotted name that it stands for."""
        if alias.name == "*":
            return {name: f"{base}.{name}" for name in self.exports.get(base, {})}
        if base:
            return {bound_by(alias): f"{base}.{alias.name}"}
        return {bound_by(alias): alias.name if alias.asname else bound_by(alias)}

    def _uses_replaced(self, tree: ast.Module, name: str, meaning: str) -> dict[int, Change]:
        """The edit that turns `utils.cache` or `cache` into the name that this variable has in the bundle."""
        places = renaming(tree, name, "")  # Its keys are the nodes where the name means the import.
        edit: dict[int, Change] = {}
        for node in ast.walk(tree):
            root = dotted_root(node)
            if root is None or id_of(root) not in places:
                continue
            if new := self._resolve(meaning + ast.unparse(node).removeprefix(name)):
                edit[id_of(node)] = becomes(ast.Name(new, getattr(node, "ctx", ast.Load())))
        return edit

    def _resolve(self, dotted: str) -> str | None:
        """The name in the bundle of a module's variable. None if `dotted` is not such a variable."""
        module, _, name = dotted.rpartition(".")
        found = self.exports.get(module, {}).get(name, "")
        return found if found.isidentifier() else None


def parse_file(source: str, path: Path) -> ast.Module:
    try:
        return parse(source)
    except PARSE_ERRORS as error:
        raise BadInputError(
            f"Cannot read {path} as Python: {error}. Fix it, or install leakrepro in the Python that it is written for."
        ) from error


def _base(node: ast.Import | ast.ImportFrom, package: str) -> str:
    """The absolute name of the module that a `from` statement imports from."""
    if isinstance(node, ast.Import):
        return ""
    above = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
    return ".".join(filter(None, [*above, node.module]))


def _is_left_out(node: ast.stmt, is_main: bool) -> bool:
    if is_main:
        return False
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return True  # It would have to come first, and annotations are removed anyway.
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
