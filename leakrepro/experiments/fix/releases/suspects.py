"""Find the installed libraries that may keep or lose the memory, the likeliest first."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from leakrepro.experiments.fix.case import Case
from leakrepro.probe.program.distributions import Distribution, Installed, Place, canonical
from leakrepro.record.allocations import AllocationStack

_LEAST_SHARE = 0.25  # A stack that grew by less than this share of the largest one's growth is not followed.
_DEPTH = 3  # the assignments and functions that are followed from a line


class Libraries:
    """The public packages of the program's interpreter."""

    def __init__(self, case: Case) -> None:
        answer = case.ask("import json, sys; print(json.dumps([sys.executable, *sys.path]))")
        paths: list[str] = json.loads(answer.splitlines()[-1]) if answer.strip() else ["python"]
        self.python, *folders = paths
        self._installed, self._folders = Installed(), [folder for folder in folders if folder.startswith("/")]
        record = case.record
        own = {*record.local_packages, *(package.name for package in record.own_packages)}
        self.by_name: dict[str, Distribution] = {}
        for folder in reversed(self._folders):
            self.by_name |= {found.name: found for found in self._installed.distributions(folder)}
        # A package of the same name on the index would be someone else's code.
        self.by_name = {
            name: found
            for name, found in self.by_name.items()
            if name not in own and not Path(found.metadata, "direct_url.json").exists()
        }
        self._imported = [found for name, found in self.by_name.items() if name in record.imported]

    def of_files(self, files: Iterable[str]) -> Iterator[str]:
        places = filter(None, map(self._installed.place_of, dict.fromkeys(files)))
        return (found.name for found in map(self._installed.distribution_at, places) if found)

    def of_modules(self, names: Iterable[str]) -> Iterator[str]:
        """A name may go on past its module, as a class's does."""
        for name in dict.fromkeys(names):
            paths = name.replace(".", "/") + "/", name.partition(".")[0] + ".py"
            places = (Place(folder, path) for folder in self._folders for path in paths)
            if found := next(filter(None, map(self._installed.distribution_at, places)), None):
                yield found.name

    def of_native(self, names: Iterable[str]) -> Iterator[str]:
        """A stack has only the name of a native library's file. One that several packages have tells nothing."""
        if names := list(dict.fromkeys(names)):
            files = {
                found.name: {path.rpartition("/")[2] for path in self._installed.files(found)}
                for found in self.by_name.values()
                if found in self._imported or not self._imported
            }
            for name in names:
                owners = [package for package in files if name in files[package]]
                yield from owners if len(owners) == 1 else ()

    def limits_on(self, package: str, python: str) -> list[tuple[Distribution, Requirement]]:
        """What the other imported packages require of this one."""
        limits = []
        for found in self._imported:
            for line in self._installed.disk.text(f"{found.metadata}/METADATA").partition("\n\n")[0].splitlines():
                requirement = requirement_in(line.removeprefix("Requires-Dist:"), python)
                if line.startswith("Requires-Dist:") and requirement and canonical(requirement.name) == package:
                    limits.append((found, requirement))
        return limits


def requirement_in(text: str, python: str) -> Requirement | None:
    """Return None unless the text is a requirement that applies to that version of Python."""
    series = ".".join(map(str, Version(python).release[:2]))
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        return None
    where = {"python_version": series, "python_full_version": python, "extra": ""}
    return requirement if not requirement.marker or requirement.marker.evaluate(where) else None


def keepers(case: Case, libraries: Libraries) -> list[str]:
    """The libraries whose objects or modules are on the holder's path, the innermost first."""
    holder = case.holder
    classes = [case.diagnosis.holder_class or "", *(holder.keepers if holder else [])]
    return [*libraries.of_modules(filter(None, classes)), *libraries.of_files([holder.file] if holder else [])]


def under_the_line(case: Case, libraries: Libraries) -> list[str]:
    """The libraries that the blamed line was seen to run, and then those that its text calls."""
    diagnosis = case.diagnosis
    blamed = diagnosis.file, diagnosis.line
    stacks = [
        stack
        for stack in _growing(case)
        if not (diagnosis.line and stack.user_frame) or any((at.file, at.line) == blamed for at in stack.frames)
    ]
    named = [canonical(diagnosis.library)] if diagnosis.library else []
    called = libraries.of_modules(_modules_called(case, diagnosis.file, diagnosis.line))
    return [*named, *_in_stacks(stacks, libraries), *called]


def elsewhere(case: Case, libraries: Libraries) -> list[str]:
    """A library can lose a reference to what another line made. So any that the blamed file imports may be at fault."""
    source = case.sources.get(Path(case.diagnosis.file or case.script))
    imported = _imports(ast.parse(source.content)).values() if source else ()
    return [*_in_stacks(_growing(case), libraries), *libraries.of_modules(imported)]


def _growing(case: Case) -> list[AllocationStack]:
    most = max((stack.growth_bytes or 0 for stack in case.record.allocations), default=0)
    return [stack for stack in case.record.allocations if (stack.growth_bytes or 0) > _LEAST_SHARE * most]


def _in_stacks(stacks: list[AllocationStack], libraries: Libraries) -> Iterator[str]:
    yield from libraries.of_native(frame.library for stack in stacks for frame in stack.native)
    yield from libraries.of_files(frame.file for stack in stacks for frame in stack.under_user)


def _imports(tree: ast.Module) -> dict[str, str]:
    """What each imported name stands for."""
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname or alias.name.partition(".")[0]: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return names


def _modules_called(case: Case, file: str | None, line: int | None) -> Iterator[str]:
    """Yield the modules that the line calls, and then those that made the objects whose methods it calls."""
    source = case.sources.get(Path(file or ""))
    if source is None or line is None:
        return
    tree = ast.parse(source.content)
    imports, made_by = _imports(tree), defaultdict[str, list[ast.AST]](list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                made_by[ast.unparse(target)].append(node.value)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            made_by[ast.unparse(node.optional_vars)].append(node.context_expr)
        elif isinstance(node, ast.FunctionDef):
            made_by[node.name].append(node)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = [call.func for call in calls if call.lineno <= line <= (call.end_lineno or 0)]
    for _ in range(_DEPTH):
        parts = (part for function in called for part in ast.walk(function))
        names = dict.fromkeys(ast.unparse(part) for part in parts if isinstance(part, ast.Name | ast.Attribute))
        yield from (imports[name] for name in names if name in imports)
        makers = (part for name in names for maker in made_by[name] for part in ast.walk(maker))
        called = [part.func for part in makers if isinstance(part, ast.Call)]
