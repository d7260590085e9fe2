"""List a package's releases with their dates, including yanked ones and those for other Pythons."""

import functools
import os
import ssl
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timezone
from typing import NamedTuple

import requests
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage, ProjectPage, UnsupportedContentTypeError, UnsupportedRepoVersionError

from leakrepro.errors import BadInputError
from leakrepro.runner.envs import credentials
from leakrepro.runner.envs.indexes import Indexes, configured_indexes, local_path
from leakrepro.runner.envs.uv import UnreachableError

_TIMEOUT_SECONDS = 30
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"  # Only the JSON form has dates.


class _File(NamedTuple):
    name: str
    day: date | None = None
    yanked: bool = False
    requires_python: str | None = None


class Release(NamedTuple):
    version: Version
    day: date | None  # null if the index gives no dates
    yanked: bool
    requires_python: str | None
    wheels: frozenset[tags.Tag]

    def obstacle(self, python: str) -> str | None:
        """Return why this release is not worth trying on that Python, or None.

        A missing wheel is a reason, because compiling a large library would take long and would probably fail.
        """
        try:
            if self.requires_python and not SpecifierSet(self.requires_python).contains(python, prereleases=True):
                return f"It needs Python {self.requires_python}, not {python}."
        except InvalidSpecifier:  # Installers ignore a bad specifier too.
            pass
        series = Version(python).release[:2]
        platforms = {*tags.platform_tags(), "any"}
        here = {tag for tag in self.wheels if tag.platform in platforms}
        if not here or not here.isdisjoint(_supported_tags(series)):
            return None
        offered = {Version(f"3.{tag.interpreter[3:]}") for tag in here if tag.interpreter.startswith("cp3")}
        return f"It has wheels for Python {', '.join(map(str, sorted(offered)))}, not {python}." if offered else None

    def has_wheel(self, python: str) -> bool:
        """Whether it can be installed on that Python and this machine without being built."""
        series = Version(python).release[:2]
        return not (self.obstacle(python) or self.wheels.isdisjoint(_supported_tags(series)))


@functools.cache
def _supported_tags(series: tuple[int, ...]) -> frozenset[tags.Tag]:
    return frozenset([*tags.cpython_tags(series), *tags.compatible_tags(series)])


def list_releases(package: str) -> list[Release]:
    """Return the releases in order of version, lowest first."""
    by_version: dict[Version, list[tuple[_File, frozenset[tags.Tag]]]] = defaultdict(list)
    for file in _files(canonicalize_name(package), configured_indexes()):
        try:
            if file.name.endswith(".whl"):
                name, version, _, wheel_tags = parse_wheel_filename(file.name)
            else:
                (name, version), wheel_tags = parse_sdist_filename(file.name), frozenset()
        except ValueError:  # an egg, an installer, or a version that cannot be ordered
            continue
        if name == canonicalize_name(package):
            by_version[version].append((file, wheel_tags))
    if not by_version:
        raise BadInputError(f"The package index has no {package!r}. Give the name that you would give to pip.")
    releases: list[Release] = []
    for version, entries in sorted(by_version.items(), reverse=True):
        files = [file for file, _ in entries]
        day = min(filter(None, (file.day for file in files)), default=None)
        later = releases[-1] if releases else None
        if day and later and later.day and later.version.release[:2] == version.release[:2]:
            day = min(day, later.day)  # Files are sometimes uploaded again years later.
        requires_python = next(filter(None, (file.requires_python for file in files)), None)
        wheels = frozenset(tag for _, wheel_tags in entries for tag in wheel_tags)
        releases.append(Release(version, day, any(file.yanked for file in files), requires_python, wheels))
    return releases[::-1]


def _files(package: str, indexes: Indexes) -> Iterator[_File]:
    pages = {f"{url.rstrip('/')}/{package}/": url for url in indexes.urls}
    for location in [*pages, *indexes.find_links]:
        path = local_path(location)
        if path is None:
            yield from map(_describe, _fetch(package, location, pages.get(location, location), indexes))
        elif (page := path if path.is_file() else path / "index.html").is_file():
            yield from map(_describe, ProjectPage.from_html(package, page.read_bytes()).packages)
        elif path.is_dir():
            yield from map(_File, os.listdir(path))


def _describe(file: DistributionPackage) -> _File:
    day = file.upload_time.astimezone(timezone.utc).date() if file.upload_time else None
    return _File(file.filename, day, file.is_yanked, file.requires_python)


def _fetch(package: str, url: str, index: str, indexes: Indexes) -> list[DistributionPackage]:
    """Fetch a package's page from that index, with the credentials that uv would use."""
    try:
        authorization = credentials.from_variables(index, indexes.variables)
        response = _get(url, authorization, indexes)
        is_refused = response.status_code in (401, 403, 404)  # Some indexes hide from strangers that they exist.
        if is_refused and not authorization and (stored := credentials.from_store(url, indexes.variables)):
            response = _get(url, stored, indexes)
        # Some extra indexes answer "forbidden" for any name that they lack.
        if response.status_code == 404 or (response.status_code == 403 and not url.startswith(tuple(indexes.urls[:1]))):
            return []
        if not response.ok:
            raise UnreachableError(f"It answered with HTTP status {response.status_code}.")
        return ProjectPage.from_response(response, package).packages
    except (OSError, ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise UnreachableError(f"Listing the releases of {package} failed with {type(error).__name__}.") from None


def _get(url: str, authorization: str | None, indexes: Indexes) -> requests.Response:
    """Use the same certificates, proxies and trusted hosts as uv is given."""

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = authorization or ""  # requests drops it on a redirect to another server.
        return request

    setting = indexes.variables.get
    address = url.partition("://")[2].partition("/")[0].rpartition("@")[2]
    trusted = {address, address.partition(":")[0]}.intersection(setting("UV_INSECURE_HOST", "").split())
    authorities = setting("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or True
    return requests.get(
        url,
        headers={"Accept": _ACCEPT},
        auth=authorize if authorization else None,  # Without it, requests looks in the address and in .netrc.
        timeout=_TIMEOUT_SECONDS,
        verify=not trusted and authorities,
        cert=setting("SSL_CLIENT_CERT"),
        proxies={scheme: proxy for scheme in ("http", "https") if (proxy := _own_proxy(scheme, indexes))},
    )


def _own_proxy(scheme: str, indexes: Indexes) -> str | None:
    """Return the proxy from pip's settings. requests finds one in the environment by itself, and honours NO_PROXY."""
    name = f"{scheme.upper()}_PROXY"
    return None if name in os.environ else indexes.variables.get(name)
