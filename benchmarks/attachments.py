"""Attach again and again to one busy, threaded job. The target is no crash, and no change in its output.

Each of the job's threads prints a chain of digests of its own work. Afterwards the same work is done alone, and has to
give the same lines.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from support import LEAKREPRO, MIB, ROOT

JOB = """
import hashlib, json, os, random, sys, threading, time, zlib

def work(name, rounds):
    numbers, digest, kept = random.Random(name), b"", []
    for step in range(rounds or 10**12):
        if not rounds and os.path.exists("stop"):
            return
        table = {str(numbers.random()): [numbers.gauss(0, 1) for _ in range(8)] for _ in range(300)}
        table["itself"] = [table]  # garbage for the collector
        text = json.dumps(sorted((key, sum(row)) for key, row in table.items() if key != "itself"))
        digest = hashlib.sha256(digest + zlib.compress(text.encode())).digest()
        kept.append(digest * 64)  # a leak, so that lines are followed too
        os.write(1, f"{name} {step} {digest.hex()}\\n".encode())
        time.sleep(0 if rounds else 0.01)

counts = [int(count) for count in sys.argv[1:]] or [0] * 4
threads = [threading.Thread(target=work, args=[name, counts[name]]) for name in (1, 2, 3)]
for thread in threads:
    thread.start()
work(0, counts[0])
for thread in threads:
    thread.join()
"""


def lines_by_thread(text):
    return [[line for line in text.splitlines() if line.startswith(f"{name} ")] for name in range(4)]


def attach(pid, seconds, folder):
    command = [*LEAKREPRO, "attach", str(pid), "--timeout", str(seconds), "--json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"LEAKREPRO_HOME": folder}, capture_output=True)
    if done.returncode:
        return f"failed: {done.stderr.decode()[-300:]}"
    record = json.loads(done.stdout)
    return "measured, with snapshots" if record["inspection"]["looks"] else "measured, with no snapshot"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the job's interpreter")
    parser.add_argument("--times", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=1, help="of each attachment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output, command = Path(folder, "output"), [options.python, "job.py"]
        Path(folder, "job.py").write_text(JOB)
        with output.open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as job:
            try:
                time.sleep(1)
                process, began = psutil.Process(job.pid), time.monotonic()
                before = process.num_threads(), process.num_fds()
                results = collections.Counter(attach(job.pid, options.seconds, folder) for _ in range(options.times))
                print(dict(results), f"in {time.monotonic() - began:.0f} s")
                time.sleep(1)
                print(f"threads and open files: {before} before, {process.num_threads(), process.num_fds()} after")
                print(f"resident at the end, with its own leak: {process.memory_info().rss / MIB:.0f} MiB")
            finally:
                Path(folder, "stop").touch()
        text = output.read_text()
        seen = lines_by_thread(text)
        counts = [str(len(lines)) for lines in seen]
        alone = subprocess.run([*command, *counts], cwd=folder, capture_output=True, text=True, check=True).stdout
    is_same = seen == lines_by_thread(alone) and len(text) == len(alone)
    print(f"exit status {job.returncode}; {len(text.splitlines()):,} lines; the same as alone: {is_same}")
    sys.exit(bool(job.returncode or not is_same))


if __name__ == "__main__":
    main()
