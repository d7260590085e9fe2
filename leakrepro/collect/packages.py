"""Find which packages a measured interpreter has installed, and which of them it imported, from its import folders."""

from leakrepro.files import printable
from leakrepro.probe.program.distributions import Distribution, Installed

_LOADED_AT_START_UP = {"__main__", "_distutils_hack", "sitecustomize"}  # Python loads these for any program.


def installed_packages(installed: Installed, folders: tuple[str, ...]) -> dict[str, str]:
    """Return each package's version, by name."""
    return {name: printable(package.version) for name, package in _find_packages(installed, folders).items()}


def imported_packages(modules: set[str], installed: Installed, folders: tuple[str, ...]) -> list[str]:
    """Return the installed packages that these modules come from."""
    # A module has a dot in its name only if it is in a namespace, such as `google`, that several packages share.
    namespaces = {name.partition(".")[0] for name in modules if "." in name}
    loaded = modules - namespaces - _LOADED_AT_START_UP
    if not loaded:
        return []
    found = []
    for name, package in _find_packages(installed, folders).items():
        provided = set(installed.disk.text(f"{package.metadata}/top_level.txt").split())
        if not provided or provided & namespaces:  # A package's list of files is slower to read.
            paths = (root.partition(".")[0].split("/") for root in installed.roots(package))
            provided = {".".join(path[:depth]) for path in paths for depth in (1, 2)}
        if provided & loaded:
            found.append(name)
    return found


def _find_packages(installed: Installed, folders: tuple[str, ...]) -> dict[str, Distribution]:
    packages: dict[str, Distribution] = {}
    for folder in folders:
        for package in installed.distributions(folder):
            packages.setdefault(printable(package.name), package)
    return dict(sorted(packages.items()))
