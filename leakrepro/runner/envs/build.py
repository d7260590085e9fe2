"""Build an environment, or find it in the cache."""

import contextlib
import hashlib
import importlib.metadata
import logging
import os
import time
from datetime import date, datetime, timezone
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from leakrepro.record.environment import BuiltEnvironment
from leakrepro.runner.envs import cache
from leakrepro.runner.envs.indexes import Indexes, configured_indexes
from leakrepro.runner.envs.pythons import Python
from leakrepro.runner.envs.requirements import is_pinned, without_credentials
from leakrepro.runner.envs.uv import BuildError, UninstallableError, UnreachableError, run_uv

log = logging.getLogger(__name__)

_THIS_COMMAND = f"{time.time_ns():x}"[:-4]  # This tells one run of leakrepro from another.


class Recipe(NamedTuple):
    python: Python
    requirements: list[str]
    as_of: date | None = None
    layered: bool = False  # The interpreter's own packages stay visible, behind these.
    alone: bool = False  # Their dependencies are not installed, so the interpreter's own releases of those are used.

    def __str__(self) -> str:
        packages = ", ".join(map(without_credentials, self.requirements)) or "no packages"
        dated = f", with dependencies as of {self.as_of}" if self.as_of and self.requirements else ""
        layered = ", in front of that interpreter's own packages" if self.layered else ""
        return f"{packages} on Python {self.python.version}{dated}{layered}"


class Interpreter(NamedTuple):
    python: str | None  # null for leakrepro's own
    built: BuiltEnvironment | None = None


def is_cached(recipe: Recipe) -> bool:
    folder = cache.folder_for(_digest(recipe, configured_indexes()) + _freshness_suffix(recipe))
    return folder.exists() and cache.claim(folder) is not None


def ensure_environment(recipe: Recipe) -> Interpreter:
    indexes = configured_indexes()
    digest = _digest(recipe, indexes)
    folder = cache.folder_for(digest + _freshness_suffix(recipe))
    earlier = [other for other in cache.folders(digest) if other != folder]
    try:
        built = cache.claim(folder) or _build_once(recipe, folder, indexes)
    except UnreachableError:
        if not earlier or _packages_given_by_url(recipe) or not (stale := cache.claim(earlier[-1])):
            raise
        stale.description += " It is from an earlier day, as the package index cannot be reached."
        return Interpreter(str(cache.python_in(earlier[-1])), stale)
    for outdated in earlier:
        cache.remove_unless_in_use(outdated)
    return Interpreter(str(cache.python_in(folder)), built)


def _digest(recipe: Recipe, indexes: Indexes) -> str:
    python = recipe.python
    parts = [os.path.realpath(python.path), python.version, recipe.layered and python.package_folders]
    parts += ["alone"] if recipe.alone else []
    content = msgspec.json.encode([*map(ascii, parts), sorted(recipe.requirements), recipe.as_of, indexes.identity()])
    return hashlib.sha256(content).hexdigest()[:10]


def _freshness_suffix(recipe: Recipe) -> str:
    """Return the part of a folder's name that decides how often its environment is built again.

    One as of a past date is built once, the newest releases once a day, and a checkout or a branch for each command.
    """
    today = datetime.now(timezone.utc).date()
    if _packages_given_by_url(recipe):
        return f"-{_THIS_COMMAND}"
    if not recipe.requirements or (recipe.as_of and recipe.as_of < today):
        return ""
    return f"-{today:%Y%m%d}"


def _packages_given_by_url(recipe: Recipe) -> list[str]:
    return [requirement.name for requirement in map(Requirement, recipe.requirements) if requirement.url]


def _build_once(recipe: Recipe, folder: Path, indexes: Indexes) -> BuiltEnvironment:
    with cache.build_lock(folder) as lock:
        if built := cache.claim(folder):
            return built
        cache.erase(folder)
        log.info("Building an environment: %s", recipe)
        try:
            built = _build(recipe, folder, indexes, lock)
            cache.mark_complete(folder, built)
        except BaseException:
            cache.erase(folder)
            raise
    return built


def _build(recipe: Recipe, folder: Path, indexes: Indexes, lock: int) -> BuiltEnvironment:
    run_uv(["venv", "--no-project", "--python", recipe.python.path, str(folder)], indexes.variables, lock)
    if recipe.requirements:
        try:
            run_uv(_install_arguments(recipe, folder, indexes), indexes.variables, lock)
        except UninstallableError as error:
            advice = _advice(recipe, indexes, error.detail)
            raise UninstallableError(f"Cannot install {recipe}. {advice}", error.detail) from error
        if recipe.as_of and not recipe.layered and Version(recipe.python.version) < Version("3.12"):
            # Before Python 3.12 every environment had setuptools, so releases such as torch 1.10 use it undeclared.
            with contextlib.suppress(UninstallableError):
                seed = recipe._replace(requirements=["setuptools"])
                run_uv(_install_arguments(seed, folder, indexes), indexes.variables, lock)
    site = next(folder.glob("lib/*/site-packages"))
    installed = importlib.metadata.distributions(path=[str(site)])
    packages = {str(canonicalize_name(package.name)): package.version for package in installed}
    _check_installed(recipe, packages)
    if recipe.layered:
        lines = [f"import site; site.addsitedir({path!a})\n" for path in recipe.python.package_folders]
        (site / "zz-leakrepro.pth").write_text("".join(lines))  # Its name sorts last, so its folders come last.
    return BuiltEnvironment(
        description=f"Built: {recipe}.",
        requirements=[without_credentials(requirement) for requirement in recipe.requirements],
        as_of=recipe.as_of.isoformat() if recipe.as_of else None,
        python=recipe.python.version,
        packages=dict(sorted(packages.items())),
        layered=recipe.layered,
    )


def _install_arguments(recipe: Recipe, folder: Path, indexes: Indexes) -> list[str]:
    arguments = ["pip", "install", "--python", str(cache.python_in(folder))]
    if not indexes.urls:
        arguments.append("--no-index")
    if recipe.alone:
        arguments.append("--no-deps")
    if recipe.as_of:
        arguments.append(f"--exclude-newer={recipe.as_of}T23:59:59Z")
        # A pinned release is exempt from the date, because its files may have been uploaded years after it came out.
        pinned = filter(is_pinned, map(Requirement, recipe.requirements))
        arguments += [f"--exclude-newer-package={requirement.name}=false" for requirement in pinned]
    arguments += [f"--reinstall-package={name}" for name in _packages_given_by_url(recipe)]
    return [*arguments, "--", *recipe.requirements]


def _check_installed(recipe: Recipe, packages: dict[str, str]) -> None:
    """uv's settings can override a requirement, and the run would then be credited to the wrong release."""
    version = recipe.python.version
    markers = {name: str(value) for name, value in default_environment().items()}
    markers |= {"python_full_version": version, "python_version": version.rpartition(".")[0]}
    for requirement in map(Requirement, recipe.requirements):
        if requirement.marker and not requirement.marker.evaluate(markers):
            continue
        found = packages.get(canonicalize_name(requirement.name))
        if found is None or not requirement.specifier.contains(found, prereleases=True):
            raise BuildError(
                f"uv installed {found or 'nothing'} for {without_credentials(str(requirement))}. "
                "Remove the override from your uv settings, or set UV_NO_CONFIG=1."
            )


def _advice(recipe: Recipe, indexes: Indexes, detail: str) -> str:
    if "has no publish time" in detail or "missing an upload date" in detail:
        advice = "If your package index gives no upload dates, pin the releases with --with instead of a date."
    elif "Python" in detail or "Failed to build" in detail or "Failed to download and build" in detail:
        advice = "It may need another Python: choose one with --python."
    else:
        advice = "Check the names and versions" + (", or try a later date." if recipe.as_of else ".")
    names = [Requirement(requirement).name for requirement in recipe.requirements]
    constrained = any(name in content for name in names for content in indexes.identity()[len(indexes.urls) :])
    return f"{advice} Your pip or uv settings constrain these packages too." if constrained else advice
