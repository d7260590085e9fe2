"""`attach`, to jobs that these tests start."""

import ctypes
import select
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from tests.support import old_python, unwrapped, wait_until
from tests.support.attaching import needs_debugger, running

PLAIN = {"setup": "", "step": "history.append(bytearray(32 << 10) if step < 10**6 + 20_000 else None)"}
TORCH = """
import torch
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train(leaks):
    output = model(torch.ones(128, 64))
    output.mean().backward()
    optimizer.step()
    history.append(output.detach() if leaks and len(history) < 50_000 else None)
train(False)
"""


@needs_debugger
@pytest.mark.framework
def test_a_running_pytorch_job_gets_its_holder_and_line_and_its_healthy_twin_passes(cli):
    with running(cli, sys.executable, TORCH, "train(not os.path.exists('healthy'))") as job:
        leaking = cli.json("attach", job.pid, "--timeout", "4s")
        (cli.folder / "healthy").touch()
        healthy = cli.json("attach", job.pid, "--timeout", "3s")
    diagnosis = leaking["diagnosis"]
    assert (leaking["verdict"]["label"], leaking["step_source"]) == ("leak", "optimizer")
    assert (diagnosis["holder"], diagnosis["code"][:14]) == ("history", "history.append")
    assert leaking["settings"]["memory_limit_bytes"] is None
    assert healthy["verdict"]["label"] == "stable"


@pytest.mark.parametrize("version", [pytest.param("3.7", marks=needs_debugger), "3.14"])
def test_a_job_needs_no_leakrepro_and_its_loop_counts_from_the_attachment(cli, version):
    python = old_python(version)
    if python is None:
        pytest.skip(f"needs Python {version}")
    cli.write("token.py", "raise SystemExit('the probe ran this')")
    with running(cli, python, **PLAIN) as job:
        record = cli.json("attach", job.pid, "--timeout", "3s")
    assert (record["verdict"]["label"], record["diagnosis"]["holder"]) == ("leak", "history")
    assert record["step_source"] == "loop"
    assert record["steps"] < 10_000
    assert record["allocations"][0]["growth_bytes"] > record["verdict"]["growth_bytes"] / 2
    assert record["diagnosis"]["allocated_line"] == record["diagnosis"]["line"]


@needs_debugger
def test_the_channel_is_private_and_nothing_is_left_if_leakrepro_is_killed(cli):
    scratch = cli.folder / "scratch"
    scratch.mkdir()
    with running(cli, sys.executable, **PLAIN) as job:
        with cli.start("attach", job.pid, "--timeout", "5m", env={"TMPDIR": str(scratch)}) as attach:
            try:
                wait_until(lambda: "_leakrepro_probe.watch.watcher" in job.describe()["modules"], 120)
                modes = {stat.S_IMODE(path.stat().st_mode) for path in scratch.rglob("*")}
                listening = psutil.Process(job.pid).net_connections()
            finally:
                attach.kill()
        assert (modes, listening) == ({0o700, 0o600}, [])
    assert list(scratch.iterdir()) == []


@needs_debugger
@pytest.mark.parametrize("name", ["SIGUSR1", "SIGINT"])
def test_no_signal_is_lost_while_gdb_gets_in(cli, name):
    setup = f"signal.signal(signal.{name}, lambda *_: os.write(1, b'!'))"
    with running(cli, sys.executable, setup, "pass") as job, cli.start("attach", job.pid, "--timeout", "0.2") as attach:
        while attach.poll() is None:
            job.process.send_signal(getattr(signal, name))
            assert select.select([job.process.stdout], [], [], 60)[0]
            assert job.process.stdout.read(1) == b"!"
        assert attach.returncode == 0, attach.stderr.read()


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="gdb is not used from Python 3.14 on")
def test_a_gdb_that_cannot_make_calls_never_touches_the_job(cli):
    gdb = '#!/bin/sh\necho "$@" >> calls\necho "Couldn\'t write extended state status" >&2\nexit 1'
    cli.write("bin/gdb", gdb).chmod(0o755)
    with running(cli, sys.executable, "", "pass") as job:
        said = unwrapped(cli("attach", job.pid, status=3, env={"PATH": str(cli.folder / "bin")}).stderr)
    assert "needs gdb 14 or newer" in said
    assert str(job.pid) not in (cli.folder / "calls").read_text()


def test_where_attaching_is_forbidden_it_says_what_would_allow_it(cli):
    def without_ptrace():
        ctypes.CDLL(None).prctl(24, 19, 0, 0, 0)  # PR_CAPBSET_DROP, CAP_SYS_PTRACE; only root has it to drop

    with running(cli, sys.executable, "__import__('ctypes').CDLL(None).prctl(4, 0, 0, 0, 0)", "pass") as job:
        said = unwrapped(cli("attach", job.pid, status=3, preexec_fn=without_ptrace).stderr)
    assert "--cap-add SYS_PTRACE" in said
    assert f"leakrepro watch --pid {job.pid}" in said


def test_a_process_that_is_not_python_is_bad_input(cli):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert "(cat) is not Python" in cli("attach", process.pid, status=2).stderr
    assert "there is no process" in cli("attach", process.pid, status=2).stderr
