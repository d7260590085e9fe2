"""What the benchmarks share."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LEAKREPRO = [sys.executable, "-m", "leakrepro"]
MIB = 2**20


def leakrepro_json(command, *arguments, cwd=ROOT):
    """Run this checkout's leakrepro with --json, leaving no record behind."""
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [*LEAKREPRO, command, "--json", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"LEAKREPRO_HOME": home},
            capture_output=True,
            text=True,
        )
    if not result.stdout:
        sys.exit(f"leakrepro {command} {' '.join(map(str, arguments))} failed:\n{result.stderr}")
    return json.loads(result.stdout)


@contextlib.contextmanager
def busy_core(wanted=True):
    """Keep another core spinning."""
    if not wanted:
        yield
        return
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()
