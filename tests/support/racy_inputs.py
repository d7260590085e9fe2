"""Programs in which the probe once lost a race, for the test that runs each once and the benchmark that repeats it."""

import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support import PROGRAMS
from tests.support.cli import Cli


class RacyInput(NamedTuple):
    options: list[str]
    status: int
    is_right: Callable[[str, Path], bool]  # It is given the program's output and its folder.


def _has_whole_checkpoint(output: str, folder: Path) -> bool:
    with zipfile.ZipFile(folder / "ckpt.npz") as checkpoint:
        return len(checkpoint.namelist()) == 200 and checkpoint.testzip() is None and "Stopped early" in output


RACY_INPUTS = {
    "fork_import": RacyInput([], 0, lambda output, _: "hung workers: 0\n" in output),
    "gevent_hang": RacyInput(["--explain"], 0, lambda output, _: output.startswith("finished\n")),
    "crash_jax": RacyInput([], 1, lambda output, _: "bad batch" in output and "Stopped early" not in output),
    "resize_crash": RacyInput(["--explain"], 0, lambda output, _: output.startswith("finished\n")),
    "ckpt_steps": RacyInput(["--steps", "100"], 0, _has_whole_checkpoint),
}


def check(name: str, folder: Path) -> None:
    """Raise AssertionError unless the program behaves as it should under `watch`."""
    racy = RACY_INPUTS[name]
    command = ["--", sys.executable, PROGRAMS / "races" / f"{name}.py"]
    options = [*racy.options, "--memory-limit", "2GiB", "--timeout", "120s"]
    done = Cli(folder)("watch", *options, *command, status=racy.status, env={"LEAKREPRO_HOME": str(folder / "state")})
    output = done.stdout + done.stderr
    assert "No probe reported" not in output, output
    assert "probe stopped" not in output, output
    assert racy.is_right(output, folder), output
