"""What a record holds of its place in a job of several ranks."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_RANKS = 1 << 20
Number = Annotated[int, Meta(ge=0, le=MOST_RANKS)]


class Node(Struct, kw_only=True):
    """It is read from the variables that torchrun or srun set. A report leaves out the three names."""

    host: str
    job: str  # Two jobs can share it, since torchrun's id and port have defaults.
    master: str = ""  # the address where the ranks meet, unless that is the loopback address
    started: float  # when its first rank was seen, in seconds since 1970
    index: Number | None = None  # of this node
    nodes: Number | None = None
    ranks: list[Number]  # those that this record measured
    failed_rank: Number | None = None  # the first of them to raise an exception that it did not catch
    world_size: Number | None = None
