"""A leak of file descriptors is a leak, even where the memory is level."""

import re
import subprocess
import sys

import pytest

from tests.support import unwrapped

OPENER = """
    # /// script
    # [tool.leakrepro.variants.default]
    # role = "reported"
    # [tool.leakrepro.variants.closed]
    # role = "fix"
    # knobs = { close = true }
    # ///
    import os, resource
    def run(probe, *, close: bool = False):
        resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
        for step in probe.steps():
            descriptor = os.open(os.devnull, os.O_RDONLY)
            if close:
                os.close(descriptor)
"""


def test_unclosed_files_are_a_leak_with_a_time_left(cli):
    cli.write("opener.py", OPENER)
    record = cli.json("run", "opener.py", "--out", "r.json")
    assert (record["verdict"]["label"], record["diagnosis"]["cause"]) == ("leak", "open-descriptors")
    assert record["diagnosis"]["example"] is None  # The catalogue's is about shared tensors.
    text = unwrapped(cli.in_process("show", "r.json").stdout)
    assert re.search(r"Open file descriptors 2\d\d ┤", text)
    assert re.search("At 1 descriptor a step, it reaches the limit of 500 open files in about (290|300) steps", text)


def test_running_out_of_them_still_leaves_the_verdict(cli):
    cli.write("opener.py", OPENER)
    record = cli.json("run", "opener.py", "--steps", 600, status=3)
    assert "Too many open files" in record["ending"]
    assert (record["verdict"]["label"], record["warnings"]) == ("leak", [])


def test_the_gate_and_compare_see_them(cli):
    cli.write("opener.py", OPENER)
    assert "leaks 1 descriptor a step" in unwrapped(cli("check", "opener.py", status=1).stdout)
    assert "which leaks 1 descriptor a step, closed stops the leak" in cli.json("compare", "opener.py")["conclusion"]


def test_the_gate_does_not_confirm_a_leak_by_running_out(cli):
    cli.write("opener.py", OPENER)
    (result,) = cli.json("check", "opener.py", "--steps", 300, "--max-growth", "1MiB", status=1)["checks"]
    assert [run["steps"] for run in result["runs"]] == [300]
    assert not any("within max-growth" in note for note in result["notes"])


def test_repro_shows_them_pile_up(cli):
    cli.write("opener.py", OPENER)
    cli("run", "opener.py")
    cli.in_process("report", "--out", "bug")
    shown = subprocess.run([sys.executable, "-S", cli.folder / "bug" / "repro.py"], capture_output=True, text=True)
    assert "Open files: 1 more a step." in shown.stdout, shown.stderr


@pytest.mark.parametrize(
    ("expect", "status", "words"), [("no-leak", 1, "ran out of open files"), ("leak", 3, "Too many")]
)
def test_running_out_of_them_fails_the_gate_and_is_never_green(cli, expect, status, words):
    cli.write("opener.py", OPENER)
    (result,) = cli.json("check", "opener.py", "--steps", 600, "--expect", expect, status=status)["checks"]
    assert words in result["message"]


def test_a_sweep_does_not_take_them_for_memory(cli):
    cli.write("opener.py", OPENER.replace("close: bool = False", "close: bool = False, size: int = 1"))
    (warning,) = cli.json("sweep", "opener.py", "size=1,2", "--steps", 200)["warnings"]
    assert "leaks file descriptors" in warning


def test_explain_names_what_keeps_them_open(cli):
    source = """
        import socket, time
        losses, connections = [], []
        for step in range(300):
            losses.append(step / 7)
            connections.append(socket.socket(socket.AF_UNIX))
            time.sleep(0.01)
    """
    cli.write("train.py", source)
    diagnosis = cli.json("watch", "--explain", "--", sys.executable, "train.py")["diagnosis"]
    assert [diagnosis[key] for key in ("cause", "holder", "line", "confirmed")] == [
        "open-descriptors",
        "connections",
        5,
        True,
    ]
