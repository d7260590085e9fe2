"""Where packages come from: uv's own settings, and pip's where uv has none."""

import configparser
import os
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from leakrepro.errors import BadInputError
from leakrepro.runner.envs.uv import ask_uv, uv_variables

_VARIABLES_FOR_PIP_SETTINGS = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "constraint": ["UV_CONSTRAINT"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "retries": ["UV_HTTP_RETRIES"],
}


class Indexes(NamedTuple):
    """Any of this can hold credentials, so none of it is shown or saved."""

    urls: list[str]  # the main index first; none under no-index
    find_links: list[str]
    variables: dict[str, str]  # for uv

    @property
    def constraints(self) -> list[str]:
        return self.variables.get("UV_CONSTRAINT", "").split()

    def identity(self) -> list[str]:
        """Return the settings that decide which files get installed. Passwords are left out, since they get renewed."""
        places = [url.rpartition("@")[2] for url in (*self.urls, *self.find_links)]
        return places + [Path(file).read_text(errors="replace") for file in self.constraints if os.path.isfile(file)]


def configured_indexes() -> Indexes:
    pip, variables = pip_settings(), uv_variables()
    urls, find_links = _known_to_uv(variables)
    from_pip = {"UV_SYSTEM_CERTS": "1"}  # pip trusts the system's certificates too.
    for setting, names in _VARIABLES_FOR_PIP_SETTINGS.items():
        if setting in pip:
            from_pip |= dict.fromkeys(names, " ".join(pip[setting].split()))
    if not find_links:
        find_links = _existing(pip.get("find-links", ""))
        if find_links:
            from_pip["UV_FIND_LINKS"] = ",".join(find_links)
    if urls != _uv_default_urls(variables):  # The user has given uv its own indexes, so pip's do not apply.
        return Indexes(urls, find_links, from_pip | variables)
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return Indexes([], find_links, from_pip | variables)
    main = from_pip["UV_DEFAULT_INDEX"] = pip.get("index-url") or urls[0]
    extra = _existing(pip.get("extra-index-url", ""))
    if extra:
        from_pip["UV_INDEX"] = " ".join(extra)
        # pip takes the best release from any index, where uv would stop at the first that has the name.
        from_pip["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return Indexes([main, *extra], find_links, from_pip | variables)


def _uv_default_urls(variables: dict[str, str]) -> list[str]:
    """Return the indexes that uv uses when it has no settings."""
    plain = {name: value for name, value in variables.items() if not name.startswith("UV_") or "CACHE" in name}
    urls, _ = _known_to_uv(plain, ignore_files=True)
    return urls


def local_path(location: str) -> Path | None:
    parts = urlsplit(location)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return None if parts.scheme else Path(location).expanduser()


def _existing(locations: str) -> list[str]:
    """Drop the folders that do not exist. pip skips those, but uv would fail."""
    return [location for location in locations.split() if (path := local_path(location)) is None or path.exists()]


def _known_to_uv(variables: dict[str, str], ignore_files: bool = False) -> tuple[list[str], list[str]]:
    """Return uv's indexes and find-links. It prints them when it locks no requirements, wherever it has them from."""
    arguments = ["pip", "compile", "-", "--offline", "--no-header", "--emit-index-url", "--emit-find-links"]
    arguments += ["--python", sys.executable]
    if ignore_files:
        arguments.append("--no-config")
    answer = ask_uv(arguments, variables)
    rows = [line.partition(" ") for line in answer.splitlines()]
    urls = [value for flag, _, value in rows if flag in ("--index-url", "--extra-index-url")]
    return urls, [value for flag, _, value in rows if flag == "--find-links"]


def pip_settings() -> dict[str, str]:
    """Return the settings that `pip install` would use. pip itself need not be installed."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's message quotes the line, which may hold a password.
            raise BadInputError(f"pip's settings in {path} cannot be read. Fix or remove that file.") from error
    settings = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    settings += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-").removeprefix("--"): value.strip() for name, value in settings if value}


def _pip_files() -> list[Path]:
    """Return pip's configuration files, in the order in which each overrides those before it."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [Path(folder, "pip") for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    user = [Path.home() / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip")]
    if os.path.exists(named):  # pip then ignores the user's own files.
        user = []
    files = [folder / "pip.conf" for folder in (*system, Path("/etc"), *user, Path(sys.prefix))]
    if named:
        files.append(Path(named))
    return files
