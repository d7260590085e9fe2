"""Shrink the programs in long_programs/. The target is 25 lines in 10 minutes, with the same cause and holder.

With --shrinkray, that general reducer gets the same time. Its test is that `watch --explain` finds the same leak.
"""

import argparse
import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import LEAKREPRO, ROOT, leakrepro_json

from leakrepro.experiments.minimize.trees.editing import count_lines

SECONDS, MOST_LINES = 600, 25
LIMIT = ["--memory-limit", "3GiB"]
IS_SAME = (
    "import json, sys; found = json.load(sys.stdin)['diagnosis']; sys.exit((found['cause'], found['holder']) != {!r})"
)


def leak_of(script):
    record = leakrepro_json("watch", "--explain", *LIMIT, "--", sys.executable, script, cwd=script.parent)
    return record["verdict"]["label"], record["diagnosis"]["cause"], record["diagnosis"]["holder"]


def with_leakrepro(script):
    result = leakrepro_json("minimize", *LIMIT, "--", sys.executable, script.name, cwd=script.parent)
    return script.with_name("small.py"), ("leak", result["cause"], result["holder"])


def with_shrinkray(script, program):
    leak, test = leak_of(script), script.with_name("test.sh")
    watch = [*LEAKREPRO, "watch", "--json", "--explain", "--timeout", "60", *LIMIT, "--", sys.executable, script.name]
    check = [sys.executable, "-c", IS_SAME.format(leak[1:])]
    test.write_text(f"#!/bin/sh\nLEAKREPRO_HOME=$PWD {shlex.join(watch)} 2>/dev/null | {shlex.join(check)}\n")
    test.chmod(0o755)
    options = [
        "--parallelism=1",
        "--ui=basic",
        "--timeout=90",
        "--input-type=basename",
        "--formatter=none",
        "--memory-limit=0",
    ]
    command = ["timeout", "--signal=INT", "--kill-after=20", str(SECONDS), program, *options, test, script]
    subprocess.run(command, cwd=script.parent, stdout=subprocess.DEVNULL)
    return script, leak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="just these programs")
    parser.add_argument("--shrinkray", metavar="PROGRAM")
    parser.add_argument("--keep", type=Path, help="a folder to save the results in")
    options = parser.parse_args()
    for original in sorted((ROOT / "benchmarks" / "long_programs").glob("*.py")):
        if options.names and original.stem not in options.names:
            continue
        with tempfile.TemporaryDirectory() as folder, reporting_refusal():
            script, began = Path(shutil.copy(original, folder)), time.monotonic()
            small, leak = with_shrinkray(script, options.shrinkray) if options.shrinkray else with_leakrepro(script)
            seconds, lines, found = time.monotonic() - began, count_lines(small.read_text()), leak_of(small)
            is_met = lines <= MOST_LINES and seconds <= SECONDS and found == leak
            print(
                f"{original.stem:24} {count_lines(original.read_text()):3} to {lines:3} lines in {seconds:3.0f} s, "
                f"{'met' if is_met else 'MISSED'}: {leak[1:]}{'' if found == leak else f', but now {found}'}",
                flush=True,
            )
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                shutil.copy(small, options.keep / original.name)


@contextlib.contextmanager
def reporting_refusal():
    try:
        yield
    except SystemExit as refusal:
        print(f"MISSED: {refusal}", flush=True)


if __name__ == "__main__":
    main()
