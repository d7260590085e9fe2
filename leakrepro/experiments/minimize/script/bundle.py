"""Make one script of a script, its arguments and the user's own modules that it imports."""

import ast
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from leakrepro.catalog.scenario import read_source
from leakrepro.experiments.minimize.edits.inlining import renaming
from leakrepro.experiments.minimize.target import Target, parse
from leakrepro.experiments.minimize.trees.dependencies import local_names, statements_in_scope
from leakrepro.experiments.minimize.trees.editing import (
    IMPORTS,
    Change,
    becomes,
    bound_by,
    changed,
    edited,
    free_name,
    id_of,
    remove,
    statement,
    statements,
)


class Bundle(NamedTuple):
    tree: ast.Module
    sources: dict[Path, str]  # of the script and of each module
    modules: list[str]
    places: dict[tuple[str, int], int]  # the id of the statement at each file and line


def bundle(target: Target, with_modules: bool = True) -> Bundle:
    """The arguments are written into the script, so that it needs none."""
    arguments = [_relative(argument, target.cwd) for argument in target.script_arguments]
    paths = [target.cwd if target.package else target.script.parent]
    paths += [target.cwd / folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    paths += [target.cwd, target.script.parent.parent, target.cwd / "src"] if "sys.path" in target.source else []
    bundler = _Bundler([path for path in paths if "-packages" not in str(path)] if with_modules else [])
    tree = bundler.add("__main__", target.script, target.source, target.package)
    first = [statement("import sys"), statement(f"sys.argv[1:] = {arguments!r}")] if arguments else []
    tree = changed(tree, body=first + tree.body)
    return Bundle(tree, bundler.sources, [name for name in bundler.exports if name != "__main__"], bundler.places)


def _relative(argument: str, cwd: Path) -> str:
    """So that a path in the project names the trial's copy of it."""
    option, equals, value = argument.rpartition("=")
    return f"{option}{equals}{Path(value).relative_to(cwd)}" if Path(value).is_relative_to(cwd) else argument


class _Bundler:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self.sources: dict[Path, str] = {}
        self.places: dict[tuple[str, int], int] = {}
        self.exports: dict[str, dict[str, str]] = {}  # by module: what each of its names is called in the bundle
        self._meanings: dict[str, str] = {}  # of each name in the bundle

    def add(self, name: str, path: Path, source: str, package: str) -> ast.Module:
        """The module's code, with that of each module that it is the first to import."""
        self.sources[path] = source
        tree = parse(source, path)
        for each in statements(tree):
            for line in range(each.lineno, (each.end_lineno or each.lineno) + 1):
                self.places[str(path), line] = id_of(each)
        is_main = name == "__main__"
        edit: dict[int, Change] = {id_of(each): remove for each in tree.body if _is_left_out(each, is_main)}
        tree = self._with_own_names(name, edited(tree, edit), package)
        inlined: list[ast.stmt] = []
        for top in tree.body:
            imports = [each for each in (top, *statements(top)) if isinstance(each, IMPORTS)]
            for module in (module for each in imports for module in self._own_modules(each, package)):
                inlined += self._load(module)
            inlined.append(top)
        return self._without_own_imports(changed(tree, body=inlined), tree, name, package)

    def _with_own_names(self, module: str, tree: ast.Module, package: str) -> ast.Module:
        """A name that another module has for something else is changed."""
        meanings = dict.fromkeys(local_names(tree), module)
        for each in (each for each in statements_in_scope(tree) if isinstance(each, IMPORTS)):
            for alias in each.names:
                is_whole = isinstance(each, ast.Import) and not alias.asname
                meanings[bound_by(alias)] = (
                    f"{getattr(each, 'module', '')}:{bound_by(alias) if is_whole else alias.name}"
                )
                if list(self._own_modules(changed(each, names=[alias]), package)):
                    del meanings[bound_by(alias)]  # it will go by the name that it has in its own module
        names = self.exports[module] = {}
        for name, meaning in sorted(meanings.items()):
            is_free = self._meanings.get(name, meaning) == meaning
            names[name] = name if is_free else free_name(name, {*self._meanings, *meanings})
            self._meanings[names[name]] = meaning
            tree = tree if is_free else edited(tree, renaming(tree, name, names[name]))
        return tree

    def _find(self, module: str) -> Path | None:
        """Its file, or its folder if it is a package without __init__.py."""
        for base in (folder.joinpath(*module.split(".")) for folder in self._paths if module):
            for path in (base / "__init__.py", Path(f"{base}.py")):
                if os.path.isfile(path):
                    return path
        return None

    def _own_modules(self, node: ast.Import | ast.ImportFrom, package: str) -> Iterator[str]:
        """Those that the statement runs, in order."""
        base = _base(node, package)
        for alias in node.names:
            parts = [*filter(None, base.split(".")), *alias.name.split(".")]
            modules = (".".join(parts[: count + 1]) for count in range(len(parts)))
            yield from (module for module in modules if self._find(module))

    def _load(self, module: str) -> list[ast.stmt]:
        path = self._find(module)
        if module in self.exports or path is None or path in self.sources:
            return []
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        return self.add(module, path, read_source(path), package).body

    def _without_own_imports(self, whole: ast.Module, own: ast.Module, module: str, package: str) -> ast.Module:
        edit: dict[int, Change] = {}
        aliases: dict[str, str] = {}  # what each name that was imported stands for, with dots
        for each in (each for each in statements(own) if isinstance(each, IMPORTS)):
            base = _base(each, package)
            local = [alias for alias in each.names if list(self._own_modules(changed(each, names=[alias]), package))]
            for alias in local:
                if alias.name == "*":
                    aliases |= {name: f"{base}.{name}" for name in self.exports.get(base, {})}
                else:
                    aliases[bound_by(alias)] = (
                        ".".join(filter(None, [base, alias.name])) if base or alias.asname else bound_by(alias)
                    )
            if local:
                others = [alias for alias in each.names if alias not in local]
                edit[id_of(each)] = partial(changed, names=others) if others else remove
        for name, meaning in aliases.items():
            self.exports[module].setdefault(name, self._resolve(meaning) or meaning)
        for name, meaning in aliases.items():
            hidden = renaming(own, name, "")  # the places where the name means the import
            for node in ast.walk(own):
                root = node
                while isinstance(root, ast.Attribute):
                    root = root.value
                if isinstance(root, ast.Name) and id_of(root) in hidden:
                    new = self._resolve(meaning + ast.unparse(node).removeprefix(name))
                    edit |= {id_of(node): becomes(ast.Name(new, getattr(node, "ctx", ast.Load())))} if new else {}
        return edited(whole, edit)

    def _resolve(self, dotted: str) -> str | None:
        """The name in the bundle of a module's variable."""
        module, _, name = dotted.rpartition(".")
        found = self.exports.get(module, {}).get(name)
        return None if dotted in self.exports and not found else found if found and found.isidentifier() else None


def _base(node: ast.Import | ast.ImportFrom, package: str) -> str:
    """The module that it imports from."""
    if isinstance(node, ast.Import):
        return ""
    above = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
    return ".".join(filter(None, [*above, node.module]))


def _is_left_out(node: ast.stmt, is_main: bool) -> bool:
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return True  # it would have to come first, and annotations are removed anyway
    return not is_main and isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
