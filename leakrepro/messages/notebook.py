"""Put a diagnosis in a notebook's terms: cells for the kernel's file names, and its own traps by name."""

import re

from msgspec.structs import asdict, replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Site
from leakrepro.record.model import Record
from leakrepro.record.notebook import Trap
from leakrepro.units import format_size, plural

_CALLED_BY_ITS_MAGIC = re.compile(r"(cell (\d+), line \d+), called from cell \2, line 1\b")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_OUTPUTS_FIX = (
    "End such a cell with `;`, or assign its result. `%xdel _5` frees the result of cell 5, "
    "and `%reset -f out` all but the last three."
)
_FIGURES_FIX = "A notebook closes a figure only when its cell ends, if at all. Call plt.close(figure) once it is shown."
_TRACEBACK_FIX = (
    "Catch the error inside the cell, or free it with `import sys; sys.last_traceback.tb_next = None`, "
    "and then gc.collect()."
)


def in_notebook_terms(record: Record) -> None:
    if not record.cells:
        return
    for diagnosis in (record.diagnosis, *record.diagnosis.also):
        _place_in_cells(diagnosis, record)
    record.step_site = record.step_site and _with_cells(record.step_site, record)
    for part in record.parts:
        part.where = _with_cells(part.where, record)
    for stack in record.allocations:
        stack.frames = [replace(frame, **asdict(_site_in_cell(frame.site, record))) for frame in stack.frames]
    if peak := record.peak_breakdown:
        peak.at = peak.at and _site_in_cell(peak.at, record)
        for each in peak.lines:
            site = _site_in_cell(Site(file=each.file, line=each.line), record)
            each.file, each.line = site.file, site.line
        for remedy in peak.remedies:
            remedy.advice = _with_cells(remedy.advice, record)
    record.traceback = _FRAME.sub(lambda found: _frame_in_cell(found, record), record.traceback)
    _name_traps(record)


def _site_in_cell(site: Site, record: Record) -> Site:
    cell = record.cells.get(site.file)
    return Site(file=f"cell {cell.number}", line=site.line + cell.skipped) if cell else site


def _place_in_cells(diagnosis: Diagnosis, record: Record) -> None:
    notebook = record.command.script if record.command else None
    if (cell := record.cells.get(diagnosis.file or "")) and diagnosis.line:
        diagnosis.file, diagnosis.cell, diagnosis.line = notebook, cell.number, diagnosis.line + cell.skipped
    if (cell := record.cells.get(diagnosis.created_file or "")) and diagnosis.created_line:
        diagnosis.created_file, diagnosis.created_cell = notebook, cell.number
        diagnosis.created_line += cell.skipped
    if (cell := record.cells.get(diagnosis.allocated_file or "")) and diagnosis.allocated_line:
        diagnosis.allocated_file, diagnosis.allocated_cell = notebook, cell.number
        diagnosis.allocated_line += cell.skipped
    diagnosis.evidence = [_with_cells(sentence, record) for sentence in diagnosis.evidence]
    diagnosis.fix = diagnosis.fix and _with_cells(diagnosis.fix, record)


def _with_cells(text: str, record: Record) -> str:
    cells = {path.rpartition("/")[2]: cell for path, cell in record.cells.items()}

    def place(found: re.Match[str]) -> str:
        cell = cells[found[1]]
        return f"cell {cell.number}" + (f", line {int(found[2]) + cell.skipped}" if found[2] else "")

    text = re.sub(rf"(?<![\w.-])({'|'.join(map(re.escape, cells))})(?::(\d+))?", place, text)
    return _CALLED_BY_ITS_MAGIC.sub(r"\1", text)


def _frame_in_cell(found: re.Match[str], record: Record) -> str:
    site = _site_in_cell(Site(file=found[1], line=int(found[2])), record)
    return f'File "{site.file}", line {site.line}'


def _name_traps(record: Record) -> None:
    """A trap is the diagnosis if it is the holder, or if nothing else is and it keeps most of what grew."""
    diagnosis = record.diagnosis
    if "Gcf.figs" in (diagnosis.holder or ""):
        diagnosis.evidence.append("Those are open figures.")
        diagnosis.fix = _FIGURES_FIX
    for trap in sorted(record.traps, key=lambda trap: -(trap.bytes or 0)):
        holder, sentence, fix = _describe(trap)
        is_large = (trap.bytes or 0) >= max(1, th.MOST * (record.verdict.growth_bytes or 0))
        is_open = diagnosis.holder is None and diagnosis.line is None and diagnosis.cause != causes.TOO_LARGE.name
        if is_open and is_large and not record.verdict.other_leak:
            record.diagnosis = diagnosis = Diagnosis(
                cause=causes.NOTEBOOK_STATE.name, bytes=trap.bytes, holder=holder, cell=trap.cell, fix=fix
            )
            diagnosis.file = record.command.script if record.command and trap.cell else None
            diagnosis.evidence, diagnosis.confirmed = [sentence], trap.kind != "run-again"
        elif diagnosis.holder == holder:
            diagnosis.evidence.append(sentence)
            diagnosis.fix = fix
        else:
            diagnosis.traps.append(f"{sentence} {fix}")


def _describe(trap: Trap) -> tuple[str, str, str]:
    """Its holder, what was seen, and the fix."""
    size, count = format_size(trap.bytes or 0), trap.count or 0
    match trap.kind:
        case "outputs":
            seen = f"`Out` and `_` keep the results of {plural(count, 'cell')}: {size} that no variable reaches."
            return "Out", seen, _OUTPUTS_FIX
        case "traceback":
            error = f"the {trap.name}" + (f" in cell {trap.cell}" if trap.cell else "")
            seen = f"The last traceback, of {error}, keeps its functions' variables: {size} that nothing else reaches."
            return "sys.last_traceback", seen, _TRACEBACK_FIX
        case "figures":
            return "open figures", f"There are {count:,} open figures, which pyplot keeps.", _FIGURES_FIX
    seen = f"Cell {trap.cell} was run again, {count} times in all, and each run adds to `{trap.name}`: it has {size}."
    return trap.name, seen, f"Create or empty `{trap.name}` in that same cell, so that each run starts afresh."
