"""Which installed package a library's line belongs to."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from importlib import metadata

from leakrepro.collect.mentions import Source
from leakrepro.record.inspection import LibraryLine, Site

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


def describe_lines(sites: Iterable[Site], sources: Callable[[str], Source]) -> list[LibraryLine]:
    """Those of the standard library are left out."""
    lines = []
    for site in dict.fromkeys(sites):
        if found := _INSTALLED.fullmatch(site.file):
            package, version = _distribution_of(*found.groups())
            lines.append(
                LibraryLine(at=site, package=package, version=version, code=sources(site.file).text(site.line))
            )
    return lines


@functools.lru_cache(maxsize=256)
def _distribution_of(folder: str, file: str) -> tuple[str, str | None]:
    # Reading every package's list of files is slow, and most are named after their folder.
    namesakes = metadata.distributions(path=[folder], name=file.partition("/")[0].removesuffix(".py"))
    for distribution in itertools.chain(namesakes, metadata.distributions(path=[folder])):
        if f"\n{file}," in f"\n{distribution.read_text('RECORD')}":
            return distribution.name, distribution.version
    return file.partition("/")[0].removesuffix(".py"), None
