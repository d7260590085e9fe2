"""A line of the user's code as the user knows it. A notebook's kernel gives each cell a file name of its own."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from leakrepro.record.inspection import Site
from leakrepro.record.notebook import Cell


class Place(NamedTuple):
    file: str | None = None  # A cell of a live session has none.
    cell: int | None = None
    line: int | None = None


class Places:
    def __init__(self, cells: Mapping[str, Cell], notebook: str | None = None) -> None:
        # A saved record's stacks name their files "cell N" already.
        renamed = {f"cell {cell.number}": Cell(number=cell.number) for cell in cells.values()}
        self._cells, self.notebook = {**cells, **renamed}, notebook

    def of(self, site: Site | None) -> Place:
        if site is None:
            return Place()
        cell = self._cells.get(site.file)
        return (
            Place(self.notebook, cell.number, site.line + cell.skipped) if cell else Place(site.file, None, site.line)
        )

    def name_of(self, file: str) -> str:
        cell = self._cells.get(file)
        return f"cell {cell.number}" if cell else os.path.basename(file)

    def label(self, site: Site) -> str:
        place = self.of(site)
        return site.label if place.cell is None else f"cell {place.cell}, line {place.line}"

    def is_own_magic(self, caller: Site, site: Site) -> bool:
        """Whether the caller is only the first line of the same cell, such as %%time."""
        place = self.of(caller)
        return place.cell is not None and place.cell == self.of(site).cell and place.line == 1
