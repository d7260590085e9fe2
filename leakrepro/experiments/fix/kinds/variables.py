"""Set an allocator's or a framework's variable in the script itself, before anything reads it."""

import sys
from collections.abc import Iterator, Mapping

import libcst as cst

from leakrepro.analysis import allocator
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import has_imported, known_keepers
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import now_and_then, period, repeating
from leakrepro.experiments.fix.sites.spelling import binds, imports
from leakrepro.messages.advice import keepers

_M_MMAP_THRESHOLD = -3  # from malloc.h


def changes(case: Case) -> Iterator[Change]:
    source, cause = case.sources.get(case.script), case.diagnosis.cause
    if source is None:
        return
    known = known_keepers(case)
    for keeper in (keeper for keeper in keepers() if keeper.variables):
        is_possible = cause in ("native-memory", "framework-cache") and has_imported(case, keeper.packages[0])
        if keeper in known or is_possible:
            yield from _set(source, keeper.variables, Likelihood.LIKELY if keeper in known else Likelihood.POSSIBLE)
    if cause == "outside-malloc" and has_imported(case, "pyarrow"):
        yield from _set(source, {"ARROW_DEFAULT_MEMORY_POOL": "system"}, Likelihood.POSSIBLE)
    if cause == "fragmentation":
        yield from _malloc_settings(case, source)


def _set(source: Source, variables: Mapping[str, str], likelihood: Likelihood) -> Iterator[Change]:
    body = source.module.body
    first = next((line for line in body if _imports_library(source, line)), None)
    if first is None or any(text.raw_value in variables for text in source.find(cst.SimpleString)):
        return
    has_os = any(
        imports(source).get(name) == "os" == name for line in body[: body.index(first)] for name in binds(source, line)
    )
    lines = [f'os.environ.setdefault("{name}", "{value}")' for name, value in variables.items()]
    draft = Draft()
    draft.before(source, first, *([] if has_os else ["import os"]), *lines)
    listed = " and ".join(f"{name}={value}" for name, value in variables.items())
    yield draft.change(f"Set {listed} at the top of {source.path.name}", likelihood, True)


def _imports_library(source: Source, line: cst.CSTNode) -> bool:
    """Whether the statement imports anything but the standard library, or may."""
    modules = {imports(source)[name].partition(".")[0] for name in binds(source, line) if name in imports(source)}
    return bool(modules - sys.stdlib_module_names) or isinstance(line, cst.BaseCompoundStatement)


def _malloc_settings(case: Case, source: Source) -> Iterator[Change]:
    """glibc has read its variables before the script starts, so the script has to call it."""
    lines = (line for line in source.module.body[source.module.get_docstring() is not None :])
    first = next((line for line in lines if not binds(source, line) & set(imports(source))), None)
    if first is not None and b"mallopt(-3" not in source.content:
        draft = Draft()
        call = f"{draft.spell(source, 'ctypes', 'CDLL')}(None).mallopt({_M_MMAP_THRESHOLD}, {allocator.VALUE})"
        draft.before(source, first, f"{call}  # M_MMAP_THRESHOLD: keep large blocks out of malloc's heap")
        yield draft.change(f"Set malloc's mmap threshold at the top of {source.path.name}", Likelihood.POSSIBLE, True)
    if at := repeating(case):
        draft = Draft()
        line = f"{draft.spell(at.source, 'ctypes', 'CDLL')}(None).malloc_trim(0)"
        yield draft.change(
            f"Call malloc_trim() {now_and_then(draft, at, [line], period(case))}", Likelihood.LAST_RESORT, True
        )
