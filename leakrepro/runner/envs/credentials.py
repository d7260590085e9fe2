"""The credentials that uv would send to an index whose address has none. They are never shown or saved."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli

from leakrepro.errors import LeakreproError
from leakrepro.runner.envs.uv import ask_uv

_NAMED_INDEX = re.compile(r"([\w.-]+)=(.+)")


def from_variables(index: str, variables: Mapping[str, str]) -> str | None:
    """Return the Authorization header that UV_INDEX_<NAME>_USERNAME and _PASSWORD give for that index's address."""
    addresses: dict[str, str] = {}
    for name, address in _named_indexes(variables):
        addresses.setdefault(name, address)  # A name stands only for its first address, so no other gets its password.
    for name, address in addresses.items():
        prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}"
        user, password = variables.get(f"{prefix}_USERNAME", ""), variables.get(f"{prefix}_PASSWORD", "")
        if (user or password) and _plain(address) == _plain(index):
            return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}"
    return None


def from_store(url: str, variables: Mapping[str, str]) -> str | None:
    """Return the Authorization header of what `uv auth login` has saved for that address."""
    try:
        answer = ask_uv(["auth", "helper", "--offline", "--protocol=bazel", "get"], variables, json.dumps({"uri": url}))
        return str(json.loads(answer)["headers"]["Authorization"][0])
    except (LeakreproError, ValueError, LookupError):
        return None


def _plain(address: str) -> str:
    """uv prints an address with no user, no usual port, and the scheme and host in lower case."""
    scheme, _, rest = address.partition("://")
    host, _, path = rest.partition("/")
    usual_port = {"http": ":80", "https": ":443"}.get(scheme.lower(), "")
    return f"{scheme}://{host.rpartition('@')[2].removesuffix(usual_port)}/".lower() + path.rstrip("/")


def _named_indexes(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each name and address in the order of uv's precedence. uv has no command that prints the names."""
    for word in (*variables.get("UV_INDEX", "").split(), variables.get("UV_DEFAULT_INDEX", "")):
        if named := _NAMED_INDEX.fullmatch(word):
            yield named[1], named[2]
    for settings in _uv_settings(variables):
        for index in [*settings.get("pip", {}).get("index", []), *settings.get("index", [])]:
            if "name" in index and "url" in index:
                yield index["name"], index["url"]


def _uv_settings(variables: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    if named := variables.get("UV_CONFIG_FILE"):
        yield _read(Path(named))
    elif variables.get("UV_NO_CONFIG", "").lower() not in ("1", "true", "t", "yes", "y", "on"):
        project = Path(variables.get("UV_WORKING_DIR", ""), variables.get("UV_PROJECT", "")).resolve()
        for folder in (project, *project.parents):
            yield _read(folder / "uv.toml") or _read(folder / "pyproject.toml").get("tool", {}).get("uv", {})
        user = variables.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        system = (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        for parent in (user, *system, "/etc"):
            yield _read(Path(parent, "uv", "uv.toml"))


def _read(path: Path) -> dict[str, Any]:
    """uv has reported any fault in a file that it uses."""
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}
