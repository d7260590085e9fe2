"""Compare two censuses: which paths grew?"""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, cast

from ..interpreter.objects import TEE_BLOCK, Edge
from ..program.roots import Root
from .nodes import DESCRIPTORS, EMPTY, GRAPH_NODES, OBJECTS, OPAQUE, UNTOUCHED, Node, size_of, summed
from .schedule import NOTICEABLE

MAX_GROWERS = 8
# Growth belongs to a path's children if those with a fair share of it have most of it between them.
FAIR_SHARE = 0.15
MOST = 0.6
DEEPEST_NESTING = 4  # Objects of one kind may nest this deep, as pipelines do. Any deeper nesting is a chain.


class Grower(NamedTuple):
    """One path, with its node in the earlier census and in the later one."""

    root: Root
    edges: tuple[Edge, ...]
    before: Node
    after: Node

    @property
    def size(self) -> float:
        return size_of(self.after) - size_of(self.before) + self.filled

    @property
    def filled(self) -> float:
        """How much was written to arrays that had been allocated and left untouched."""
        return max(0.0, -self.gained(UNTOUCHED))

    def gained(self, total: int) -> float:
        return self.after[0][total] - self.before[0][total]

    @property
    def is_new(self) -> bool:
        return self.before is EMPTY

    @property
    def lengthens(self) -> bool:
        return self.after[1] > self.before[1]

    @property
    def is_worth_testing(self) -> bool:
        hides_more = self.gained(OPAQUE) > 0 or self.gained(DESCRIPTORS) > 0
        return not self.is_new and (self.size >= NOTICEABLE or (self.accumulates and hides_more))

    @property
    def accumulates(self) -> bool:
        """Whether it had something and now has more things, unlike a variable that holds one step's result."""
        more = self.lengthens or self.gained(OBJECTS) > 0 or self.gained(GRAPH_NODES) > 0 or self.filled > 0
        return more and not self.is_new


def find_growers(before: dict[Any, Node], after: dict[Any, Node]) -> list[Grower]:
    """Return the paths that grew, with the likeliest holder first."""
    growers: list[Grower] = []
    for root, namespace in after.items():
        earlier = before.get(root, EMPTY)[3]
        for edge, node in namespace[3].items():
            growers += _narrow(Grower(Root(*root), (edge,), earlier.get(edge, EMPTY), node))
    growers = [grower for grower in growers if grower.size >= 1]  # Estimates are not whole numbers.
    growers.sort(key=lambda grower: -grower.size)
    # Large temporaries must not crowd out what is small but steady, or what only looks small.
    steady = [grower for grower in growers if grower.accumulates]
    hidden = {(grower.root, grower.edges): grower.gained(OPAQUE) + grower.gained(DESCRIPTORS) for grower in steady}
    opaque = [grower for grower in steady if hidden[grower.root, grower.edges] > 0]
    opaque.sort(key=lambda grower: -hidden[grower.root, grower.edges])
    ranked = [*steady[: MAX_GROWERS // 2], *opaque[:2], *growers]
    by_path = {(grower.root, grower.edges): grower for grower in ranked}
    return list(by_path.values())[:MAX_GROWERS]


def without_parts(grower: Grower) -> Grower:
    """Drop its children, so that it can be kept.

    With a node for each entry, the probe would grow as the holder does.
    """
    before, after = (node if node is EMPTY else (*node[:3], {}) for node in (grower.before, grower.after))
    return grower._replace(before=before, after=after)


def _narrow(grower: Grower) -> Iterator[Grower]:
    """Go down the path for as long as that makes the answer sharper."""
    before, after = grower.before, grower.after
    inner = [
        Grower(grower.root, (*grower.edges, edge), before[3].get(edge, EMPTY), node) for edge, node in after[3].items()
    ]
    if after[1] > before[1]:  # New entries are this collection's own growth.
        inner = [child for child in inner if child.accumulates and child.edges[-1][0] != "each"]
    # The few entries that stand for all may not be typical, so drop an estimate that is far above the whole.
    inner = [child for child in inner if child.edges[-1][0] != "each" or MOST * child.size <= grower.size]
    inner = _with_siblings_summed(inner)
    growing = [child for child in inner if child.size > 0 and child.size >= FAIR_SHARE * grower.size]
    if any(_is_link(child) for child in growing):
        yield grower
        return
    narrowed = sum(child.size for child in growing) >= MOST * grower.size
    if grower.size > 0 and not narrowed:
        yield grower
    for child in inner:
        # What holds a step's temporaries can hide, beside them, something that grows slowly.
        has_room = narrowed or after[1] <= before[1]
        if (narrowed and child in growing) or (has_room and child.accumulates and child.size > 0):
            yield from _narrow(child)


def _with_siblings_summed(children: list[Grower]) -> list[Grower]:
    """If several entries of one type grow, such as a model's layers, all of that type become one path with [*]."""
    groups: dict[str, list[Grower]] = {}
    for child in children:
        if child.edges[-1][0] in ("key", "item", "entry") and not child.is_new:
            groups.setdefault(child.after[2], []).append(child)
    for kind, group in groups.items():
        sizes = [child.size for child in group if child.accumulates and child.size > 0]
        least = FAIR_SHARE * max(sizes, default=0)
        sizes = [size for size in sizes if size >= least]
        # Two names are worth more than one pattern.
        is_named = any(type(child.edges[-1][1]) is str and not child.edges[-1][1].isdigit() for child in group)
        fewest = 3 if is_named else 2
        if len(sizes) >= fewest and max(sizes) <= MOST * sum(sizes):
            before, after = summed([child.before for child in group]), summed([child.after for child in group])
            members = {child.edges for child in group}
            children = [child for child in children if child.edges not in members]
            children.append(Grower(group[0].root, (*group[0].edges[:-1], ("each", kind)), before, after))
    return children


def link_of(grower: Grower) -> str:
    """Return the attribute by which each object of a chain leads to the next, if a chain is what grows."""
    for edge, node in grower.after[3].items():
        child = Grower(grower.root, (*grower.edges, edge), grower.before[3].get(edge, EMPTY), node)
        if edge[0] == "attr" and child.size >= MOST * grower.size > 0 and _is_link(child):
            return str(edge[1])
        if edge == ("inner", "traceback") and child.size >= MOST * grower.size > 0:
            return "__traceback__"
    return ""


def _is_link(grower: Grower) -> bool:
    """Whether it is a link in a chain of objects that each keep the one before. The holder is then the head."""
    edge, link = grower.edges[-1], grower.after
    if edge == TEE_BLOCK:  # The tee itself is the holder, unless what grows is the iterator that it reads.
        return all(part.edges[-1] == TEE_BLOCK for part in _narrow(grower) if part.size >= FAIR_SHARE * grower.size)
    if edge[0] == "each" or edge == ("attr", "_modules") or (edge[0] == "key" and not grower.accumulates):
        return False
    for _ in range(DEEPEST_NESTING):
        following = _next_link(link, edge)
        if following is None:
            return False
        link = following
    return True


def _next_link(link: Node, edge: Edge) -> Node | None:
    level = [link]
    for _ in range(3):
        for node in level:
            if edge in node[3] and node[3][edge][2] == link[2]:
                return cast(Node, node[3][edge])
        level = [child for node in level for child in node[3].values() if size_of(child) > size_of(node) / 2]
    return None


def largest_collection(census: dict[Any, Node]) -> Grower | None:
    """Return the path with the most Python objects. A forked worker copies their pages just by reading them."""

    def descend(root: Root, edges: tuple[Edge, ...], node: Node) -> Grower:
        for edge, child in node[3].items():
            if child[0][OBJECTS] > MOST * node[0][OBJECTS] and edge[0] != "each":
                return descend(root, (*edges, edge), child)
        return Grower(root, edges, EMPTY, node)

    variables = [(Root(*root), (edge,), node) for root, space in census.items() for edge, node in space[3].items()]
    return descend(*max(variables, key=lambda variable: variable[2][0][OBJECTS])) if variables else None
