"""Run a program that measures itself, and list what a session could leave in it."""

import json
import os
import subprocess
import sys

from tests.support import ROOT

# All that a session could leave in a process.
TRACES = """
def traces():
    import gc, os, sys, warnings
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "files": sorted(os.listdir("/proc/self/fd")),
        "children": open(f"/proc/self/task/{os.getpid()}/children").read(),
        "finders": [type(finder).__name__ for finder in sys.meta_path],
        "collector": [gc.isenabled(), *gc.get_threshold(), repr(gc.set_threshold)],
        "tracing": [repr(sys.gettrace()), repr(sys.getprofile())],
        "filters": len(warnings.filters),
    }
"""


def run_python(cli, source):
    path = cli.write("program.py", source)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, path], cwd=cli.folder, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)
