"""What the record says after a job and its leakrepro are killed together in a real cgroup. It needs root.

Target: every kill for memory is called that, and no deletion is.
"""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import LEAKREPRO, MIB, ROOT

sys.path.insert(0, str(ROOT))
from leakrepro.record.storage import load_record
from tests.support.cgroups import child_cgroup
from tests.support.waiting import wait_until

LIMIT = 512 * MIB
JOB = """
import sys, time
leaked, temporary, spike_at = map(float, sys.argv[1:])
kept = []
for step in range(10**9):
    batch = b"x" * int(temporary * 2**20)
    kept.append(b"x" * int(leaked * 2**20))
    del batch
    if step == spike_at:
        kept.append(b"x" * 2**30)
    time.sleep(0.01)
"""
# Each case has the job's arguments, and for a deletion the share of the limit at which it gets SIGKILL.
CASES = {
    "leaks 0.5 MiB a step": ((0.5, 0, -1), None),
    "leaks 10 MiB a step": ((10, 0, -1), None),
    "leaks 50 MiB a step": ((50, 0, -1), None),
    "is level, then asks for 1 GiB": ((0, 1, 300), None),
    "leaks 0.5 MiB a step, and is deleted at 90%": ((0.5, 0, -1), 0.9),
    "takes 400 MiB in each step, and is deleted at 80%": ((0, 400, -1), 0.8),
}


def outcome_of(arguments, deleted_at):
    with tempfile.TemporaryDirectory() as folder, child_cgroup(LIMIT) as group:
        Path(folder, "job.py").write_text(JOB)
        watch = [*group.launcher, *LEAKREPRO, "watch", "--out", "run.json", "--", sys.executable, "job.py"]
        variables = os.environ | {"LEAKREPRO_HOME": folder, "PYTHONPATH": str(ROOT)}

        def start():
            return subprocess.Popen(
                [*watch, *map(str, arguments)], cwd=folder, env=variables, stderr=subprocess.DEVNULL
            )

        if deleted_at is None:
            with group.killed_whole():
                job = start()
        else:
            job = start()
            time.sleep(4)
            usage = group.folder / ("memory.usage_in_bytes" if group.version == 1 else "memory.current")
            wait_until(lambda: int(usage.read_text()) > deleted_at * LIMIT)
            group.kill_all()
        job.wait()
        record = load_record(Path(folder, "run.json"))
    return f"{record.outcome} ({record.verdict.label})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    for name, case in CASES.items():
        counts = collections.Counter(outcome_of(*case) for _ in range(rounds))
        print(f"A job that {name}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
