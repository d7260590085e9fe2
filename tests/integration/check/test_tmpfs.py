"""Files in a tmpfs count as the job's memory, and another program's files there do not."""

import subprocess
import sys

import pytest

from leakrepro.units import MIB

FILLS = """
import os, time
from multiprocessing import shared_memory
while not os.path.exists("started"):
    time.sleep(0.01)
for step in range(300):
    {}
    time.sleep(0.005)
"""
WAYS = {
    "files": "with open(f'/dev/shm/shard{step}', 'wb') as file: file.write(bytes(1 << 20))",
    "segments": "block = shared_memory.SharedMemory(f'shard{step}', create=True, size=1 << 20); "
    "block.buf[:] = bytes(1 << 20); block.close()",
}
BUSY = """
import time
import numpy as np
open("started", "w").close()
for step in range(300):
    np.ones(5 << 20)
    time.sleep(0.002)
"""
LOADER = """\
import torch
loader = torch.utils.data.DataLoader([torch.ones({} << 18)] * 500, num_workers=2)
kept = []
for batch in loader:
    kept.append(batch)
"""
SEGMENT = """\
from multiprocessing import shared_memory
block = shared_memory.SharedMemory(create=True, size=100 << 20)
block.buf[:] = bytes(100 << 20)
"""


@pytest.fixture(autouse=True)
def _private_shm(cli, request):
    """Run commands with a /dev/shm of their own. Filling the machine's would give other tests' runs a warning."""
    script = f"mount -t tmpfs -o size={getattr(request, 'param', '1g')} tmpfs /dev/shm && echo mounted && cat"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no mount in a user namespace")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        cli.launcher = [*enter, "env", f"--chdir={cli.folder}"]
        yield


def check(cli, source, *, limit="1GiB", status):
    arguments = "--memory-limit", limit, "--", sys.executable, cli.write("job.py", source)
    return cli.json("check", *arguments, status=status)["checks"][0]


@pytest.mark.parametrize("way", WAYS)
def test_memory_in_a_tmpfs_fails_and_is_in_the_peak(cli, way):
    cli.write("started", "")
    result = check(cli, FILLS.format(WAYS[way]), status=1)
    assert "tmpfs" in result["accounts"][0]["where"]
    assert result["peak_bytes"] > 200 * MIB
    assert result["diagnosis"]["cause"] == "tmpfs-files"


def test_memory_in_a_tmpfs_counts_toward_the_limit(cli):
    cli.write("started", "")
    assert check(cli, FILLS.format(WAYS["files"]), limit="150MiB", status=1)["breaches"][0]["rule"] == "memory-limit"


@pytest.mark.parametrize("way", WAYS)
def test_another_programs_files_in_a_tmpfs_do_not_count(cli, way):
    neighbour = [*cli.launcher, sys.executable, cli.write("other.py", FILLS.format(WAYS[way]))]
    with subprocess.Popen(neighbour, stderr=subprocess.DEVNULL) as other:
        try:
            assert check(cli, BUSY, limit="200MiB", status=0)["peak_bytes"] < 120 * MIB
        finally:
            (cli.folder / "started").touch()
    assert other.returncode == 0


@pytest.mark.parametrize("_private_shm", ["64m"], indirect=True)
@pytest.mark.parametrize(
    ("source", "status", "label", "line"),
    [
        pytest.param(LOADER.format(100), 1, "oversized", 4, marks=pytest.mark.framework, id="large batches"),
        pytest.param(LOADER.format(3), 1, "leak", 4, marks=pytest.mark.framework, id="kept batches"),
        pytest.param(SEGMENT, 135, "oversized", 2, id="a large segment"),
    ],
)
def test_a_small_shm_that_runs_out_is_the_cause(cli, source, status, label, line):
    record = cli.json(
        "watch", "--memory-limit", "1GiB", "--", sys.executable, cli.write("job.py", source), status=status
    )
    assert (record["verdict"]["label"], record["shm"]["size_bytes"]) == (label, 64 * MIB)
    assert record["shm"]["request"]["at"]["line"] == line
    assert label == "leak" or (record["diagnosis"]["cause"], record["diagnosis"]["line"]) == ("shm-full", line)
