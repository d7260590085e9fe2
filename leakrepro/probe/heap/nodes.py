"""What a census keeps of each path. Plain tuples, so that marshal can store them."""

from __future__ import annotations

from typing import Any, Dict, Sequence, Tuple

from ..interpreter.objects import Edge

# `buffers` is the part of `bytes` that is arrays' data, `shown` how much of that those arrays use, and `untouched`
# how much of it has never been written to. `opaque` counts objects of extension types, which may keep any amount
# out of sight. `mapped` is the size of mmap objects, which is no part of `bytes`, as a file may be behind them.
TOTALS = (
    "bytes", "gpu_bytes", "objects", "arrays", "buffers", "shown", "untouched", "graph_nodes", "graph_bytes", "opaque",
    "descriptors", "mapped",
)  # fmt: skip
(
    BYTES, GPU_BYTES, OBJECTS, ARRAYS, BUFFERS, SHOWN, UNTOUCHED, GRAPH_NODES, GRAPH_BYTES, OPAQUE, DESCRIPTORS, MAPPED
) = range(len(TOTALS))  # fmt: skip

# A node is (totals, length, type name, the larger children by edge).
Node = Tuple[Tuple[float, ...], int, str, Dict[Edge, Any]]
EMPTY: Node = ((0.0,) * len(TOTALS), 0, "", {})


def size_of(node: Node) -> float:
    return node[0][BYTES] + node[0][GPU_BYTES]


def summed(siblings: Sequence[Node], scale: float = 1.0) -> Node:
    """Return their sum as one node, whose children are summed in the same way."""
    children: dict[Edge, list[Node]] = {}
    for sibling in siblings:
        for edge, child in sibling[3].items():
            children.setdefault(edge, []).append(child)
    totals = tuple([scale * sum(column) for column in zip(*(sibling[0] for sibling in siblings))])
    length = round(scale * sum(sibling[1] for sibling in siblings))
    return totals, length, siblings[0][2], {edge: summed(nodes, scale) for edge, nodes in children.items()}


def totals_of(totals: Sequence[float], length: int = 0) -> dict[str, int]:
    """Return the totals by name, as the record has them."""
    return dict(zip(TOTALS, map(round, totals)), length=length)
