"""Put a record's stacks, peak and traceback in a notebook's terms: cells for the kernel's file names."""

import re

from msgspec.structs import asdict, replace

from leakrepro.messages.places import Places
from leakrepro.record.inspection import Site
from leakrepro.record.model import Record

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def in_notebook_terms(record: Record) -> None:
    """Replace the kernel's file names with cells, in place. The diagnosis has cells from the start."""
    if not record.cells:
        return
    record.step_site = record.step_site and _label_in_cell(record.step_site, record)
    for part in record.parts:
        part.where = _label_in_cell(part.where, record)
    for stack in record.allocations:
        stack.frames = [replace(frame, **asdict(_site_in_cell(frame.site, record))) for frame in stack.frames]
    if peak := record.peak_breakdown:
        peak.at = peak.at and _site_in_cell(peak.at, record)
        for peak_line in peak.lines:
            site = _site_in_cell(Site(file=peak_line.file, line=peak_line.line), record)
            peak_line.file, peak_line.line = site.file, site.line
    record.traceback = _FRAME.sub(lambda found: _frame_in_cell(found, record), record.traceback)


def _site_in_cell(site: Site, record: Record) -> Site:
    cell = record.cells.get(site.file)
    return Site(file=f"cell {cell.number}", line=site.line + cell.skipped) if cell else site


def _label_in_cell(label: str, record: Record) -> str:
    """A loop's place as a cell, if it is in one. `label` is FILE:LINE, or FILE alone."""
    name, _, line = label.partition(":")
    places = Places(record.cells)
    for path in record.cells:
        if name in (path, path.rpartition("/")[2]):
            return places.label(Site(file=path, line=int(line))) if line.isdigit() else places.name_of(path)
    return label


def _frame_in_cell(found: re.Match[str], record: Record) -> str:
    site = _site_in_cell(Site(file=found[1], line=int(found[2])), record)
    return f'File "{site.file}", line {site.line}'
