"""Turn a table's moments into a record's, under names that let a sweep match them across runs."""

import functools
import hashlib
import os

from leakrepro.collect.recorder.stacks import file_owner
from leakrepro.collect.recorder.table import Table
from leakrepro.probe.program.owners import Owners
from leakrepro.record.allocations import Moment


def moments_of(table: Table, whose: Owners) -> list[Moment]:
    @functools.cache
    def owner_of(file: int) -> str:
        return file_owner(table.name(file), whose)

    @functools.cache
    def identify(number: int) -> tuple[str, str] | None:
        """Return a stack's name and the user's line, or None for an import's.

        File names are left out of the name, since generated code has random ones.
        """
        frames, line = [], ""
        for file, function, line_number in table.sites[table.sites_of(number)].tolist():
            owner = owner_of(file)
            if owner == "importer" and not line:
                return None
            if owner == "user" and not line:
                line = f"{os.path.basename(table.name(file))}:{line_number}"
            if owner != "probe":
                frames.append((table.name(function), line_number))
        return hashlib.sha256(ascii(frames).encode()).hexdigest()[:12] if frames else "", line

    moments: dict[tuple[str, int], Moment] = {}
    for number, size, own, crest in table.moments.tolist():
        identity = identify(number)
        stack, line = identity or ("", "")
        size = size if identity else 0
        blocks, used, anonymous = map(int, crest)
        moment = moments.setdefault((stack, size), Moment(stack=stack, line=line, size=size))
        moment.own_bytes = max(moment.own_bytes, own)
        moment.block_bytes = max(moment.block_bytes, blocks)
        # A medium block counts before it is written to, which can make `used` too high.
        moment.used_bytes = max(moment.used_bytes, min(used, anonymous))
        moment.anonymous_bytes = max(moment.anonymous_bytes, anonymous)
    return [moment for moment in moments.values() if moment.anonymous_bytes]
