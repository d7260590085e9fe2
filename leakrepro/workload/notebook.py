"""Read a notebook's file, and make a plain script of its cells. Nothing here runs it or writes to it."""

import importlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import decode_as_saved, read_limited
from leakrepro.runner.notebook_kernel import CodeCell
from leakrepro.units import GIB

_SAVE_AGAIN = "Open it in Jupyter and save it again."


class Notebook(NamedTuple):
    cells: list[CodeCell]  # those that are run
    kernel: str


class _CellMetadata(msgspec.Struct):
    tags: list[str] | None = None


class _Cell(msgspec.Struct):
    cell_type: str
    source: str
    metadata: _CellMetadata = msgspec.field(default_factory=_CellMetadata)


class _KernelSpec(msgspec.Struct):
    name: str | None = None
    language: str | None = None


class _Metadata(msgspec.Struct):
    kernelspec: _KernelSpec = msgspec.field(default_factory=_KernelSpec)


class _Document(msgspec.Struct):
    cells: list[_Cell]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = "In leakrepro's source folder, run: pip install '.[notebook]'"
        raise CannotMeasureError(f"Notebooks need {module}. {advice}") from error


def read_notebook(path: Path) -> Notebook:
    document = _read_document(path)
    spec = document.metadata.kernelspec
    if not (spec.language or "python").lower().startswith("python"):
        raise BadInputError(f"{path} is a notebook in {spec.language}. leakrepro measures only Python notebooks.")
    cells = []
    for number, cell in enumerate((cell for cell in document.cells if cell.cell_type == "code"), 1):
        tags = cell.metadata.tags or []
        if cell.source.strip() and "skip-execution" not in tags:
            cells.append(CodeCell(number, re.sub(r"\r\n?", "\n", cell.source), "raises-exception" in tags))
    if not cells:
        raise BadInputError(f"{path} has no code to run. Check that it is the right notebook, and that it was saved.")
    return Notebook(cells, spec.name or "python3")


def _read_document(path: Path) -> _Document:
    nbformat = import_extra("nbformat")
    content = read_limited(path, GIB, "Clear its outputs, and save it again.")
    try:
        tree = msgspec.json.decode(decode_as_saved(content))
    except (ValueError, RecursionError) as error:
        raise BadInputError(
            f"{path} is not a notebook: it is not JSON, or is cut short ({error}). "
            "Check it for the marks of a merge conflict, or get a whole copy."
        ) from error
    if not isinstance(tree, dict) or "nbformat" not in tree:
        raise BadInputError(f"{path} is not a notebook: it has no `nbformat` key. Give a file that Jupyter saved.")
    try:
        node = nbformat.convert(nbformat.reader.reads(msgspec.json.encode(tree)), 4)
        return msgspec.convert(node, _Document)
    except Exception as error:  # nbformat raises whatever a missing or mistyped key leads to
        raise BadInputError(f"{path} is not a whole notebook ({str(error)[:200]}). {_SAVE_AGAIN}") from error


def script_of_notebook(path: Path) -> str:
    """Return the code cells in order, as a script that needs no IPython. Each begins with a line `# Cell N`."""
    return script_of_cells(read_notebook(path).cells)


def script_of_cells(cells: Sequence[CodeCell]) -> str:
    import_extra("IPython")
    from leakrepro.workload.magics import plain_python, with_builtins

    parts = [f"# Cell {cell.number}\n{plain_python(cell.source, cell.may_fail)}\n" for cell in cells]
    return with_builtins("\n".join(parts))
