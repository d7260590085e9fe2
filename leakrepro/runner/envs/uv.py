"""Run uv, and turn its failures into errors that say what to do."""

import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence

from leakrepro.errors import BadInputError, CannotMeasureError, LeakreproError

log = logging.getLogger(__name__)

_DETAIL_LINES = 25
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s`]*[^\s`).,:]", re.IGNORECASE)
_PROGRESS = re.compile(r"(Resolved|Downloading|Building|Installed) ")
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|File size limit exceeded")
_UNREACHABLE = re.compile(
    r"Failed to fetch|error sending request|Request failed after|HTTP status|could not be queried|Failed to download `"
    r"|network (timeout|was disabled)|Network connectivity is disabled|40[13] (Unauthorized|Forbidden)"
)
_UNINSTALLABLE = re.compile(r"No solution found|Failed to (download and )?build|Failed to install|wheel is invalid")
# These would send the packages somewhere other than the new environment.
_MISLEADING_VARIABLES = ("UV_SYSTEM_PYTHON", "UV_PYTHON", "UV_MANAGED_PYTHON", "VIRTUAL_ENV", "PYTHONPATH")


class UninstallableError(BadInputError):
    """The releases that were asked for cannot be installed. Other releases may work."""


class BuildError(CannotMeasureError):
    """The machine or its settings are at fault, so no other release would install either."""


class UnreachableError(BuildError):
    def __init__(self, detail: str) -> None:
        super().__init__(
            "The package index cannot be reached, or refuses the request. Check the network, and the index, "
            "credentials and certificates in your pip or uv settings.",
            without_urls(detail),
        )


def without_urls(text: str) -> str:
    """Remove whole addresses, because a token can be in any part of an index's address."""
    return _URL.sub("<url>", text)


def uv_variables() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
    return variables | {"NO_COLOR": "1", "UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "never"}


def ask_uv(arguments: Sequence[str], variables: Mapping[str, str], question: str = "") -> str:
    answer = subprocess.run(
        [_find_uv(), *arguments],
        env=variables,
        input=question,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if answer.returncode:
        raise _failure(answer.stderr.splitlines())
    return answer.stdout


def run_uv(arguments: Sequence[str], variables: Mapping[str, str], lock: int) -> None:
    """uv inherits `lock`, so that if this process is killed, the next one waits until uv has stopped writing."""
    lines = []
    with subprocess.Popen(
        [_find_uv(), *arguments],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=[lock],
    ) as process:
        try:
            for line in process.stdout or ():
                if _PROGRESS.match(line.strip()):
                    log.info("  %s", without_urls(line.strip()))
                else:
                    lines.append(line.rstrip())
        except BaseException:
            process.kill()
            raise
    if process.returncode < 0:
        lines.append(f"uv died of a signal: {signal.strsignal(-process.returncode)}")
    if process.returncode:
        raise _failure(lines)


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        if found := shutil.which("uv"):
            return found
        raise BuildError("Building an environment needs uv. Install it with: pip install uv") from error


def _failure(lines: list[str]) -> LeakreproError:
    start = next((number for number, line in enumerate(lines) if line.startswith("error")), 0)
    lines = [line for line in lines[start:] if line.strip()]
    text = without_urls("\n".join(lines))
    # A build script's output follows these markers. A network error in there says nothing about the index.
    from_uv = re.split(r"\[std(?:out|err)\]", text)[0]
    if len(lines) > _DETAIL_LINES:
        text = without_urls("\n".join([*lines[:5], "...", *lines[5 - _DETAIL_LINES :]]))
    if _DISK_FULL.search("\n".join(lines)):
        advice = "Free some space (`leakrepro env prune`, `uv cache clean`), or set LEAKREPRO_HOME and UV_CACHE_DIR."
        return BuildError(f"The disk is full, so the environment was not built. {advice}", text)
    if _UNREACHABLE.search(from_uv):
        return UnreachableError(text)
    if _UNINSTALLABLE.search(from_uv):
        return UninstallableError("These releases cannot be installed.", text)
    return BuildError("uv failed. Check what it says here, and your uv settings:", text)
