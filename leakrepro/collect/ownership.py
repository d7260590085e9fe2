"""Whose code a measured process ran: the user's, or a library's."""

import difflib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote, urlsplit

from leakrepro.files import printable
from leakrepro.probe.program.distributions import Distribution, Installed, canonical
from leakrepro.probe.program.owners import Owners
from leakrepro.record.packages import OwnPackage

_TRACEBACK_FILE = re.compile(r'^\s*File "([^"\n]+)", line \d', re.MULTILINE)


def own_packages(owners: Owners, folders: Iterable[str], own_files: Collection[str] = ()) -> list[OwnPackage]:
    """Where several folders have a package, the first is the one that Python imports.

    An editable install counts too if its project has one of `own_files`, which are the user's imported modules.
    """
    found: dict[str, OwnPackage] = {}
    for folder in folders:
        others = owners.installed.distributions(folder) if own_files else []
        editable = (other for other in others if _is_editable_for(own_files, other, owners.installed))
        for own in (*owners.own_distributions(folder), *editable):
            roots = (root for root in owners.installed.roots(own) if not root.startswith("__editable__"))
            modules = dict.fromkeys(printable(root.partition(".")[0].strip("/").replace("/", ".")) for root in roots)
            name, version = printable(own.name), printable(own.version)
            found.setdefault(name, OwnPackage(name=name, version=version, folder=folder, modules=list(modules)))
    return list(found.values())


def _is_editable_for(files: Collection[str], distribution: Distribution, installed: Installed) -> bool:
    if distribution.metadata.endswith(".egg-info"):
        project = distribution.folder if _is_local(distribution, installed) else None
    else:
        path, is_editable = _local_origin(distribution, installed)
        project = path if is_editable else None
    return project is not None and any(file.startswith(f"{project.rstrip('/')}/") for file in files)


def local_packages(installed: Installed, folders: Iterable[str]) -> list[str]:
    """The packages that were installed from a folder or a file here. An index may have a stranger's of that name."""
    distributions = (found for folder in folders for found in installed.distributions(folder))
    return sorted({printable(found.name) for found in distributions if _is_local(found, installed)})


def _is_local(distribution: Distribution, installed: Installed) -> bool:
    if distribution.metadata.endswith(".egg-info"):  # `setup.py develop` leaves it in the project's own folder.
        return installed.place_of(distribution.metadata) is None and not installed.files(distribution)
    path, _ = _local_origin(distribution, installed)
    if path is None:
        return False
    # Conda's packages name a folder too, but one on the machine that built them.
    is_condas = installed.disk.text(f"{distribution.metadata}/INSTALLER").strip() == "conda"
    # A wheel on disk is as often a public one that was downloaded, as on a cluster with no network.
    return not is_condas and not path.endswith(".whl")


def _local_origin(distribution: Distribution, installed: Installed) -> tuple[str | None, bool]:
    """The folder or file here that it was installed from, if any, and whether the install is editable."""
    try:
        origin = json.loads(installed.disk.text(f"{distribution.metadata}/direct_url.json"))
        url, is_editable = urlsplit(origin["url"]), bool(origin.get("dir_info", {}).get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None, False
    return unquote(url.path) if url.scheme == "file" else None, is_editable


def unmatched_warnings(mine: Iterable[str], owners: Owners, folders: tuple[str, ...]) -> Iterator[str]:
    """A name in --mine that is mistyped would otherwise have no effect, in silence."""
    installed = owners.installed
    for name in mine if folders else []:
        path = name.replace(".", "/")
        is_module = any(os.path.exists(f"{folder}/{path}{end}") for folder in folders for end in ("", ".py"))
        if not is_module and not any(owners.distribution_named(folder, name) for folder in folders):
            known = [found.name for folder in folders for found in installed.distributions(folder)]
            nearest = difflib.get_close_matches(canonical(name), known, n=1)
            advice = f"Did you mean {nearest[0]}?" if nearest else "Give the name that `pip list` shows."
            yield f"--mine {name} had no effect, since the job's Python has no such package. {advice}"


def users_files_in(traceback: str, owners: Owners) -> list[str]:
    """Cython's frames have a relative path, which leads to no file."""
    files = dict.fromkeys(_TRACEBACK_FILE.findall(traceback))
    return [file for file in files if owners.of(file) == "user" and (file.startswith("/") or file.endswith(".py"))]
