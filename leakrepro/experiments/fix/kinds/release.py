"""Upgrade the library that keeps or loses the memory."""

import logging
import shutil
from collections.abc import Iterator
from itertools import islice

from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from leakrepro.analysis.diagnosis import causes
from leakrepro.errors import LeakreproError
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.releases import suspects
from leakrepro.experiments.fix.releases.pins import Pins
from leakrepro.experiments.fix.releases.suspects import Libraries
from leakrepro.runner.envs.releases import Release, list_releases
from leakrepro.runner.envs.uv import UnreachableError
from leakrepro.runner.interpreter import install_command

_log = logging.getLogger(__name__)

_MOST_LIBRARIES = 4
# These come from how the program uses memory, whichever release it has.
_NOT_A_LIBRARYS = (causes.TOO_LARGE, causes.FILLING_BUFFER, causes.FRAGMENTATION, causes.COPY_ON_WRITE, causes.SHM_FULL)
_SELDOM_A_LIBRARYS = (causes.RECOMPILATION, causes.RETRACING, causes.GROWING_GRAPH, causes.GARBAGE_CYCLES)


def changes(case: Case) -> Iterator[Change]:
    holder, cause = case.holder, causes.CAUSES.get(case.diagnosis.cause or "")
    if case.record.verdict.label == "oversized" or cause in _NOT_A_LIBRARYS or (holder and not holder.is_foreign):
        return
    libraries = Libraries(case)
    script = case.sources.get(case.script)
    python = case.record.versions.get("python")
    if python is None:
        return
    pins = Pins(case.cwd, case.script, script.content if script else b"", python)
    for package, likelihood in islice(_ranked(case, libraries), _MOST_LIBRARIES):
        try:
            installed = Version(libraries.by_name[package].version)
            newer = _newer(list_releases(package), installed, python)
        except UnreachableError as error:
            _log.warning("leakrepro: no newer release is tried, since the package index cannot be reached. %s", error)
            return
        except (LeakreproError, InvalidVersion):  # The index does not have this package.
            continue
        if newer:
            *earlier, newest = _upgrades(case, libraries, pins, package, newer)
            yield newest._replace(likelihood=likelihood, smaller=earlier)


def _ranked(case: Case, libraries: Libraries) -> Iterator[tuple[str, Likelihood]]:
    keepers, running = suspects.keepers(case, libraries), suspects.under_the_line(case, libraries)
    # With no keeper, either the innermost library or the one that calls it may have lost the memory.
    likely = keepers[:1] or list(dict.fromkeys(running))[:2]
    if causes.CAUSES.get(case.diagnosis.cause or "") in _SELDOM_A_LIBRARYS:
        likely = []
    others = [] if case.holder else suspects.elsewhere(case, libraries)
    ranks: dict[str, Likelihood] = {}
    for likelihood, packages in zip(Likelihood, (likely, [*keepers, *running], others), strict=True):
        for package in packages:
            ranks.setdefault(package, likelihood)
    return ((package, likelihood) for package, likelihood in ranks.items() if package in libraries.by_name)


def _newer(releases: list[Release], installed: Version, python: str) -> list[Version]:
    """The final releases after the installed one, in the same build. PyTorch's for CUDA cannot stand for `+cpu`."""
    current = Version(installed.public)
    if all(Version(release.version.public) != current for release in releases):
        return []  # What is installed came from elsewhere, so the index may have someone else's package of that name.
    builds: dict[Version, Version] = {}
    for release in releases:
        version = release.version
        is_usable = not (version.is_prerelease or release.yanked) and release.has_wheel(python)
        if is_usable and version.local == installed.local and Version(version.public) > current:
            builds[Version(version.public)] = version
    return list(builds.values())


def _upgrades(case: Case, libraries: Libraries, pins: Pins, package: str, versions: list[Version]) -> Iterator[Change]:
    limits = libraries.limits_on(package, case.record.versions["python"])
    is_on_path = case.record.built_environment or libraries.python == shutil.which("python")
    for version in versions:
        # A package that forbids this release has to move with it, as jax does with jaxlib.
        blockers = {
            other.name: Specifier(f">{other.version.partition('+')[0]}")
            for other, requirement in limits
            if not requirement.specifier.contains(version, prereleases=True)
        }
        requirements = [f"{package}=={version}", *(f"{name}{least}" for name, least in blockers.items())]
        description = f"Upgrade {package} from {libraries.by_name[package].version} to {version}"
        yield Change(
            description + (f", with a newer {' and '.join(blockers)}" if blockers else ""),
            pins.raised({package: Specifier(f">={version.public}"), **blockers}),
            keeps_values=True,
            requirements=requirements,
            then=install_command("python" if is_on_path else libraries.python, requirements),
        )
