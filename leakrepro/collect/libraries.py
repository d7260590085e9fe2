"""Find the libraries' lines that matter, and the installed package that each belongs to."""

from collections.abc import Iterable, Iterator

from leakrepro.probe.program.distributions import Installed
from leakrepro.record.inspection import LibraryLine, Site
from leakrepro.record.model import Measurement
from leakrepro.source.files import Sources

KEEPER_STACKS = 5


def keeper_sites(measurement: Measurement) -> Iterator[Site]:
    """The lines of the largest stacks that are in a package which keeps the growth."""
    packages = set()
    for snapshot in measurement.inspection.snapshots if measurement.inspection else []:
        for holder in snapshot.holders:
            if holder.is_foreign and holder.retained and holder.owner:
                packages.add(holder.owner.partition(".")[0])
    for stack in sorted(measurement.allocations, key=lambda stack: -stack.peak_bytes)[:KEEPER_STACKS]:
        for frame in stack.frames:
            if any(map(frame.is_in_module, packages)):
                yield frame.site


def describe_lines(sites: Iterable[Site], sources: Sources, installed: Installed) -> list[LibraryLine]:
    """The package, version and text of each line. Lines of the standard library are left out."""
    lines = []
    for site in dict.fromkeys(sites):
        if place := installed.place_of(site.file):
            found = installed.distribution_at(place)
            package = installed.display_name(found) if found else place.inside.partition("/")[0].removesuffix(".py")
            code = sources(site.file).text(site.line)
            lines.append(LibraryLine(at=site, package=package, version=found.version if found else None, code=code))
    return lines
