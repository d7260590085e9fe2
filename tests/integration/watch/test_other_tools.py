"""What `watch` gives to dashboards while a job runs, and to scripts when it ends."""

import json
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
import requests

from tests.support import wait_until
from tests.support.boards import Board

LEAKS = """
import time
kept = []
for step in range(400):
    kept.append(bytearray(100_000))  # here
    time.sleep(0.004)
"""
UNTIL_TOLD = """
import os, time
kept = []
for step in range(10**9):
    kept.append(b"x" * (16 << 10))
    time.sleep(0.01)
    if os.path.exists("stop"):
        break
"""


@pytest.fixture
def node_exporter(tmp_path):
    """A function that returns what it serves."""
    program = shutil.which("prometheus-node-exporter") or pytest.skip("needs Debian's prometheus-node-exporter")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    only_files = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    session = requests.Session()
    session.trust_env = False

    def scrape():
        try:
            return session.get(f"http://{address}/metrics", timeout=60).text
        except requests.ConnectionError:
            return ""

    with subprocess.Popen([program, f"--web.listen-address={address}", *only_files]) as server, session:
        yield scrape
        server.kill()


def test_dashboards_show_a_job_that_is_still_running(cli, node_exporter):
    board, tag = Board(cli.folder / "runs"), "memory_by_second/tree_mib"
    exports = ["--export=tensorboard:runs", "--export=prometheus:a.prom", "--export=prometheus:b.prom"]
    with cli.start("watch", "--memory-limit=2GiB", *exports, sys.executable, cli.write("a.py", UNTIL_TOLD)) as job:
        try:
            wait_until(lambda: 'leakrepro_verdict{run="b",verdict="leak"} 1' in node_exporter())
            served, early = node_exporter(), board.read(tag)
        finally:
            cli.write("stop", "")
        assert "Exported for tensorboard to runs/" in job.communicate()[1]
    assert 'leakrepro_running{run="a"} 1' in served
    assert "node_textfile_scrape_error 0" in served
    assert early == board.read(tag)[: len(early)] != []
    assert 'leakrepro_running{run="a"} 0' in node_exporter()


def test_the_next_command_is_fix_which_finds_the_line(cli):
    cli.write("my train.py", LEAKS)
    first = cli("watch", "--json", "--brief", "--memory-limit", "1GiB", "--", sys.executable, "my train.py").stdout
    assert len(first.encode()) <= 4000
    answer = json.loads(first)
    assert json.loads(cli.in_process("show", answer["record"], "--json", "--brief").stdout) == answer
    command, *arguments = shlex.split(answer["next_command"])[1:]
    with cli.start(command, "--time-budget=0.1s", *arguments) as process:
        found = json.loads(process.communicate()[0])["diagnosis"]
    assert (command, found["holder"], found["code"][-6:]) == ("fix", "kept", "# here")
    assert "Add --json" in cli.refusal("show", "--brief")
