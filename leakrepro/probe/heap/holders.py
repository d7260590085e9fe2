"""Put a growing holder into the words and totals that the record keeps."""

from __future__ import annotations

from typing import Any, Sequence

from ..channel import plain_text
from ..files import is_user_file
from ..objects import collection_base, module_of, name_of
from . import roots
from .census import TOTALS
from .growth import Grower, link_of


def totals_of(totals: Sequence[float], length: int = 0) -> dict[str, int]:
    return dict(zip(TOTALS, map(round, totals)), length=length)


def describe(grower: Grower, running: roots.Running) -> dict[str, Any]:
    root, edges = grower.root, grower.edges
    things = roots.trail(roots.variables_at(root, running), edges)
    named = [index for index, edge in enumerate(edges) if index == 0 or edge[0] in ("attr", "cell")]
    owners = [roots.file_of(module_of(type(thing))) for thing in things[:-1]]
    own = [index for index in named if index == 0 or (owners and is_user_file(owners[index - 1]))]
    files = [path for path in dict.fromkeys([*reversed(owners), root.file]) if is_user_file(path)]
    return {
        "path": plain_text(roots.spell_path(root, edges, things), 300),
        "names": [plain_text(edges[index][1], 100) for index in dict.fromkeys([named[-1], own[-1]])],
        "function": plain_text(root.name, 100) if root.first_line else None,
        "file": plain_text(root.file, 1000),
        "own_files": [plain_text(path, 1000) for path in files],
        "kind": plain_text(grower.after[2], 100),
        "entry_kind": plain_text(_entry_kind(things[-1]), 100) if things else "",
        "link": plain_text(link_of(grower), 100),
        "before": totals_of(*grower.before[:2]),
        "after": totals_of(*grower.after[:2]),
    }


def _entry_kind(holder: Any) -> str:
    base = collection_base(type(holder))
    for entry in () if base is None else dict.values(holder) if base is dict else base.__iter__(holder):
        return str(name_of(type(entry)))
    return ""
