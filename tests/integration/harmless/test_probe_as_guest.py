"""The probe beside forks, subinterpreters, arrays that are resized, patched modules and a supervisor that has gone."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from leakrepro.runner.command import BOOT
from tests.support import ROOT, old_python, unwrapped, wait_until
from tests.support.attaching import needs_debugger, running
from tests.support.live import run_python
from tests.support.pipes import fill
from tests.support.racy_inputs import RACY_INPUTS, check

WATCH = ("watch", "--memory-limit", "2GiB")


@pytest.mark.parametrize("name", RACY_INPUTS)
def test_a_racy_input_behaves_as_it_should(tmp_path, name):
    check(name, tmp_path)


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch, jax", marks=pytest.mark.framework)])
def test_the_probes_thread_imports_nothing(cli, library):
    source = f"""
        # coding: latin-1
        import _thread, builtins, sys, threading, time
        main, importer, seen = _thread.get_ident(), builtins.__import__, set()
        def spy(name, *arguments, **keywords):
            if _thread.get_ident() != main and name not in sys.modules:
                seen.add(name)
            return importer(name, *arguments, **keywords)
        builtins.__import__ = spy
        import {library}
        for _ in range(10):
            threading.Thread(target=time.sleep, args=[2], daemon=True).start()
        make = sys.modules["numpy"].ones
        if "jax" in sys.modules:
            make = lambda size: (torch.nn.Linear(8, size)(torch.ones(8)), jax.numpy.ones(size))
        kept = []
        for step in range(200):
            kept.append(make(20_000))
            time.sleep(0.005)
        print(sorted(seen))
    """
    done = cli(*WATCH, "--explain", "--", sys.executable, cli.write("train.py", source))
    assert done.stdout == "[]\n"
    assert "kept" in done.stderr


def test_a_worker_that_is_forked_while_attach_loads_the_probe_can_import(cli):
    """The package stands in for the probe, and is slow to import a module that the worker needs too."""
    cli.write("probe/entry/attach.py", "import slow")
    cli.write("slow.py", "import __main__, os, time\nif os.getpid() == __main__.parent:\n time.sleep(60)")
    source = f"""
        import faulthandler, os, runpy, sys, time
        parent = os.getpid()
        os.mkfifo("keep-alive")
        os.open("keep-alive", os.O_RDONLY | os.O_NONBLOCK)
        open("script", "w").close()
        entrance = {{}}
        exec(open({str(ROOT / "leakrepro/probe/entry/loader.py")!r}).read(), entrance)
        entrance["enter"]("probe", "job.json", "keep-alive", "script")
        while "slow" not in sys.modules:
            time.sleep(0.01)
        if os.fork() == 0:
            faulthandler.dump_traceback_later(10, exit=True)
            import gc, slow
            os._exit(gc.get_threshold()[0] > 10**6)
        print(os.wait()[1])
    """
    assert run_python(cli, source) == 0


@pytest.mark.parametrize("version", ["3.7", "3.8", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_a_subinterpreter_gets_no_probe(cli, version):
    python = old_python(version) or pytest.skip(f"Python {version} is not installed")
    if subprocess.run([python, "-c", "import _testcapi"]).returncode:
        pytest.skip("this Python has no _testcapi")
    source = """
        import _testcapi, sys
        ask = "import sys; print('_leakrepro_probe' in sys.modules, flush=True)"
        exec(ask)
        _testcapi.run_in_subinterp(ask)
    """
    assert cli(*WATCH, "--", python, cli.write("train.py", source)).stdout == "True\nFalse\n"


RESIZES = """
import threading, time
import numpy as np

def train(pause, is_over):
    samples = np.zeros(0)
    for step in range(10**9):
        samples.resize(min(step * 1000, 3_000_000) + step % 2)
        pause()
        if is_over():
            return print("1")
"""


def test_an_array_can_be_resized_under_measure(cli):
    program = """
        import leakrepro
        with leakrepro.measure():
            end = time.monotonic() + 2
            train(lambda: time.sleep(0.005), lambda: time.monotonic() > end)
    """
    assert run_python(cli, RESIZES + textwrap.dedent(program)) == 1


@needs_debugger
def test_an_array_can_be_resized_under_attach(cli):
    step = "samples.resize(min(samples.size + 10_000, 20_000_000))"
    with running(cli, sys.executable, "import numpy; samples = numpy.zeros(0)", step) as job:
        record = cli.json("attach", job.pid, "--timeout", 3)
        assert job.process.poll() is None
    assert record["diagnosis"]["holder"] == "samples"


@pytest.mark.parametrize("pause", ["int", "lambda: time.sleep(0.0005)"])
def test_another_thread_can_resize_an_array_during_a_snapshot(cli, pause):
    program = f"""
        kept = [[[number] for number in range(300)] for _ in range(100)]
        over = threading.Event()
        threading.Thread(target=train, args=[{pause}, over.is_set]).start()
        for step in range(300):
            kept.append(bytearray(b"x") * 300_000)
            time.sleep(0.005)
        over.set()
    """
    done = cli(*WATCH, "--explain", "--", sys.executable, cli.write("train.py", RESIZES + textwrap.dedent(program)))
    assert done.stdout == "1\n", done.stderr
    assert "Holder kept" in unwrapped(done.stderr)


def test_lines_are_still_followed_where_an_image_is_resized(cli):
    source = """
        import time, numpy, PIL.Image
        kept = []
        keep = kept.append
        for step in range(200):
            pixels = numpy.array(PIL.Image.new("RGB", (9, 9)).resize((200, 200)))
            keep(pixels)
            time.sleep(0.005)
    """
    record = cli.json(*WATCH, "--explain", "--", sys.executable, cli.write("train.py", source))
    assert (record["diagnosis"]["holder"], record["diagnosis"]["line"]) == ("kept", 6)


def test_measure_works_after_gevent_has_patched_everything(cli):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import faulthandler, json, time, leakrepro
        faulthandler.dump_traceback_later(100, exit=True)
        kept = []
        with leakrepro.measure() as run:
            for step in range(150):
                kept.append(bytearray(b"x") * 200_000)
                time.sleep(0.005)
                leakrepro.step()
        print(json.dumps(run.diagnosis.holder))
    """
    assert run_python(cli, source) == "kept"


@needs_debugger
def test_attach_works_after_gevent_has_patched_everything(cli):
    setup = "from gevent import monkey; monkey.patch_all(select=False)"
    with running(cli, sys.executable, setup, "history.append(bytearray(b'x') * 30_000)") as job:
        record = cli.json("attach", job.pid, "--timeout", 3)
        assert job.process.poll() is None
    assert record["diagnosis"]["holder"] == "history"


def test_the_probe_does_not_call_what_the_program_has_mocked(cli):
    source = """
        import time
        from unittest import mock
        with mock.patch("time.monotonic") as clock, mock.patch("os.getpid") as pid:
            for step in range(50):
                time.sleep(0.01)
        print(clock.call_count, pid.call_count)
    """
    assert cli(*WATCH, "--explain", "--", sys.executable, cli.write("train.py", source)).stdout == "0 0\n"


# It goes on to its children and its end once there is a file called `go`.
OUTLIVES = """
    import os, signal, subprocess, sys, time
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print("started", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
    for step in range(200):
        sys.modules["_leakrepro_probe.watch.watcher"].mark_step()
        time.sleep(0.005)
    subprocess.run([sys.executable, "-c", "import http.server; print('child')"], check=True)
    if os.fork() == 0:
        sys.exit(print("forked"))
    os.wait()
    print("steps", step + 1, "threads", len(os.listdir("/proc/self/task")))
"""


@contextlib.contextmanager
def probed_job(cli, steps=None):
    """A job with the probe in it, and the end of the channel that a supervisor would have."""
    folder = cli.folder / "channel"
    folder.mkdir()
    os.mkfifo(folder / "events")
    job = {"channel": str(folder / "events"), "steps": steps, "explain": True, "memory_limit": None}
    (folder / "job.json").write_text(json.dumps(job))
    env = os.environ | {"PYTHONPATH": str(BOOT), "LEAKREPRO_WATCH": str(folder / "job.json")}
    command = [sys.executable, cli.write("job.py", OUTLIVES)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        open(os.open(folder / "events", os.O_RDWR | os.O_NONBLOCK), "r+b", 0) as pipe,
        subprocess.Popen(command, cwd=cli.folder, env=env, **streams) as process,
    ):
        try:
            assert process.stdout.readline() == "started\n"
            wait_until(lambda: pipe.read(1 << 20))
            yield process, pipe
        finally:
            process.kill()


def finish(cli, process):
    (cli.folder / "go").touch()
    return process.communicate(timeout=60)[0], process.returncode


@pytest.mark.parametrize("removes_folder", [False, True])
def test_the_job_runs_on_and_the_probe_stops_when_the_supervisor_has_gone(cli, removes_folder):
    with probed_job(cli, steps=50) as (process, pipe):
        pipe.close()
        if removes_folder:
            shutil.rmtree(cli.folder / "channel")
        assert finish(cli, process) == ("child\nforked\nsteps 200 threads 1\n", 0)


def test_the_job_does_not_wait_for_a_supervisor_that_is_stopped(cli):
    with probed_job(cli) as (process, pipe):
        fill(pipe)
        assert finish(cli, process) == ("child\nforked\nsteps 200 threads 2\n", 0)


@pytest.mark.parametrize("version", ["3.8", "3.10", "3.11", "3.12", "3.13"])
def test_a_coroutine_can_be_read_just_as_it_is_cancelled(cli, version):
    """The probe's thread gets its turn there if lines are being followed. Here the trace function stands in for it."""
    python = old_python(version) or pytest.skip(f"Python {version} is not installed")
    source = """
        import asyncio, resource, sys
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        read = sys.modules["_leakrepro_probe.interpreter.stacks"]._awaiting
        async def main():
            for _ in range(50):
                asyncio.current_task().cancel()
                try:
                    await asyncio.sleep(1)
                except asyncio.CancelledError:
                    pass
        def trace(frame, event, value):
            assert len(read(work)) <= 2
            return trace
        work = main()
        sys.settrace(trace)
        asyncio.run(work)
        sys.settrace(None)
    """
    cli(*WATCH, "--", python, cli.write("train.py", source))


def test_a_snapshot_leaves_the_objects_that_asyncio_has_freed(cli):
    python = old_python("3.12") or pytest.skip("Python 3.12 is not installed")
    source = """
        import _asyncio, asyncio, sys
        async def main():
            await asyncio.gather(*(asyncio.sleep(0.01) for _ in range(5)))
        asyncio.run(main())
        assert sys.modules["_leakrepro_probe.interpreter.references"].referents(_asyncio, [1]) == [1, vars(_asyncio)]
    """
    cli(*WATCH, "--timeout", 60, "--", python, cli.write("train.py", source))
