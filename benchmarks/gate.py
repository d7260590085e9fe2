"""How often the gate raises a false alarm on healthy workloads, and how often it catches a small leak.

Targets: no false alarm in 100 runs, and 30 of 30 caught at 8 KiB a step for 500 steps, with another core busy.
Anything but a pass counts as a false alarm, and anything but a failure as a miss. Each run has its own seed.
"""

import argparse
import collections
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import LEAKREPRO, MIB, ROOT, busy_core

SCENARIOS = sorted((ROOT / "benchmarks" / "gate_workloads").glob("*.py"))
COMMANDS = sorted((ROOT / "benchmarks" / "gate_commands").glob("*.py"))  # with several phases, and workers
WORKLOADS = [*SCENARIOS, *COMMANDS]
STEPS = 500
LEAK_KIB = 8


def gate(workload, kib, seed, records):
    arguments = [workload, "--keep-kib", kib, "--seed", seed, "--steps", STEPS]
    if workload in COMMANDS:
        arguments = ["--", sys.executable, workload, STEPS, kib, seed]
    home = records / f"{workload.stem}-{kib}kib-seed{seed}"
    command = [*LEAKREPRO, "check", "--memory-limit", "2GiB", "--no-baseline", "--json", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"LEAKREPRO_HOME": str(home)}, capture_output=True)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    result = json.loads(done.stdout)["checks"][0]
    result["right"] = result["status"] == ("failed" if kib else "passed")
    labels = ", ".join(f"{run['label']} in {run['steps']}" for run in result["runs"])
    print(
        f"{home.name}: {result['status']} ({labels})",
        "" if result["right"] else f"WRONG: {result['message']}",
        flush=True,
    )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--healthy", type=int, default=100, help="gate runs over healthy workloads")
    parser.add_argument("--leaking", type=int, default=30, help="gate runs over leaking ones")
    parser.add_argument("--jobs", type=int, default=1, help="gate runs at once")
    parser.add_argument("--already-busy", action="store_true", help="add no spinning core")
    parser.add_argument("--records", type=Path, help="keep every run's record in this folder")
    options = parser.parse_args()

    cases = [
        (workload, kib, seed)
        for kib, count in ((0, options.healthy), (LEAK_KIB, options.leaking))
        for seed, workload in zip(range(count), itertools.cycle(WORKLOADS))
    ]
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, busy_core(not options.already_busy):
        records = (options.records or Path(scratch)).absolute()
        with ThreadPoolExecutor(options.jobs) as pool:
            results = list(pool.map(lambda case: gate(*case, records), cases))

    groups = collections.defaultdict(list)
    for (workload, kib, _), result in zip(cases, results, strict=True):
        groups[kib, workload.stem].append(result)
    print(f"\n{'workload':18}{'keeps':>7}{'right':>10}{'run again':>11}  peak")
    for (kib, name), group in groups.items():
        right, again = sum(r["right"] for r in group), sum(len(r["runs"]) > 1 for r in group)
        peaks = [(r["peak_bytes"] or 0) / MIB for r in group]
        print(
            f"{name:18}{kib:3} KiB{f'{right} of {len(group)}':>10}{again:11}  {min(peaks):.0f} to {max(peaks):.0f} MiB"
        )
    print(f"{time.monotonic() - began:.0f} s, at a load of {os.getloadavg()[2]:.1f} on {os.cpu_count()} cores")
    sys.exit(not all(result["right"] for result in results))


if __name__ == "__main__":
    main()
