"""A running job to attach to, which must be unchanged afterwards."""

import contextlib
import json
import shutil
import subprocess

import pytest

from leakrepro.runner.attach.injector import rehearse
from leakrepro.runner.linux import why_tracing_is_forbidden
from tests.support import wait_until
from tests.support.live import TRACES

needs_debugger = pytest.mark.skipif(
    not shutil.which("gdb") or bool(rehearse()), reason="before Python 3.14, attaching needs a gdb that works here"
)

# Each line that it reads makes it describe itself.
JOB = """
import json, os, select, signal, sys, time
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
{traces}
def answer():
    if select.select([0], [], [], 0.01)[0]:
        os.read(0, 1) or sys.exit()
        modules = [name for name in list(sys.modules) if "leakrepro" in name or os.path.exists(name + ".py")]
        print(json.dumps({{**traces(), "modules": modules}}), flush=True)

history = []
{setup}
for step in range(10**6, 10**9):
    {step}
    answer()
"""


class Job:
    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def describe(self):
        self.process.stdin.write(b"?")
        return json.loads(self.process.stdout.readline())


@contextlib.contextmanager
def running(cli, python, setup, step):
    if why_tracing_is_forbidden().startswith("Linux's Yama"):
        pytest.skip("Yama forbids attaching here")
    cli.write("job.py", JOB.format(traces=TRACES, setup=setup, step=step))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([python, "job.py"], cwd=cli.folder, bufsize=0, **streams) as process:
        try:
            job = Job(process)
            job.before = job.describe()
            yield job
            wait_until(lambda: job.describe() == job.before)
            assert (*process.communicate(timeout=60), process.returncode) == (b"", b"", 0)
        finally:
            process.kill()
