"""Follow how full the job's /dev/shm is. In a sandbox or a container, that is not the supervisor's own."""

import time
from collections.abc import Iterable

from leakrepro.collect.shm import ShmUse
from leakrepro.runner import linux

GAP_SECONDS = 0.02
LATELY_SECONDS = 10  # A job that fails takes a while to end, and removes its files meanwhile.


class ShmReader:
    def __init__(self) -> None:
        self.use: ShmUse | None = None
        self._due = self._lately_until = 0.0

    def sample(self, pids: Iterable[int]) -> None:
        now = time.monotonic()
        space = next(filter(None, map(linux.read_shm, pids)), None) if now >= self._due else None
        if space is None:
            return
        self._due = now + GAP_SECONDS
        use = self.use or ShmUse(space.size, earlier=space.used, lately=0)
        if space.used >= use.lately or now > self._lately_until:
            use, self._lately_until = use._replace(lately=space.used), now + LATELY_SECONDS
        self.use = use._replace(size=space.size, earlier=min(use.earlier, space.used))
