"""What is known of a job that ran out of room in /dev/shm."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.inspection import Site

_WITH_THE_PROGRAM = 2  # A loop still has the last batch as it takes the next.


class ShmRequest(Struct, kw_only=True):
    """A request that did not fit."""

    # It `raised` an error; or it was `dropped`, so the job waits; or it was `promised`, and fails when written to.
    how: Literal["raised", "dropped", "promised"]
    size: int | None = None
    at: Site | None = None
    workers: int | None = None  # of the DataLoader that asked
    prefetch_factor: int | None = None

    @property
    def batches(self) -> int | None:
        """The most batches that the loader has at once. If its `prefetch_factor` is unknown, that is the default."""
        return self.workers and self.workers * (self.prefetch_factor or 2) + _WITH_THE_PROGRAM

    @property
    def needed_bytes(self) -> int | None:
        """More is needed if a batch has other tensors too."""
        return self.size and self.size * (self.batches or 1)


class ShmShortage(Struct, kw_only=True):
    size_bytes: int
    earlier_bytes: int  # in use before the job began
    most_bytes: int  # the most that was seen in use
    request: ShmRequest | None = None
    at: Site | None = None  # the user's line that was last seen running
