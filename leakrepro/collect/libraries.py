"""Find the libraries' lines that matter, and the installed package that each belongs to."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from importlib import metadata

from leakrepro.record.inspection import LibraryLine, Site
from leakrepro.record.model import Measurement
from leakrepro.source.files import Sources

KEEPER_STACKS = 5
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


def keeper_sites(measurement: Measurement) -> Iterator[Site]:
    """The lines of the largest stacks that are in a package which keeps the growth."""
    folders = set()
    for snapshot in measurement.inspection.snapshots if measurement.inspection else []:
        for holder in snapshot.holders:
            if holder.is_foreign and holder.retained and holder.owner:
                folders.add(f"-packages/{holder.owner.partition('.')[0]}")
    for stack in sorted(measurement.allocations, key=lambda stack: -stack.peak_bytes)[:KEEPER_STACKS]:
        for frame in stack.frames:
            if any(folder in frame.file for folder in folders):
                yield frame.site


def describe_lines(sites: Iterable[Site], sources: Sources) -> list[LibraryLine]:
    """The package, version and text of each line. Lines of the standard library are left out."""
    lines = []
    for site in dict.fromkeys(sites):
        if found := _INSTALLED.fullmatch(site.file):
            package, version = _distribution_of(*found.groups())
            code = sources(site.file).text(site.line)
            lines.append(LibraryLine(at=site, package=package, version=version, code=code))
    return lines


@functools.lru_cache(maxsize=256)
def _distribution_of(folder: str, file: str) -> tuple[str, str | None]:
    """The name and the version of the package that installed `file` in `folder`."""
    top_name = file.partition("/")[0].removesuffix(".py")
    # Reading every package's list of files is slow, and most are named after their folder.
    namesakes = metadata.distributions(path=[folder], name=top_name)
    for distribution in itertools.chain(namesakes, metadata.distributions(path=[folder])):
        if f"\n{file}," in f"\n{distribution.read_text('RECORD')}":
            return distribution.name, distribution.version
    return top_name, None
