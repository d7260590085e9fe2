"""Run the gate on seeded programs that leak, and on their healthy twins. tests/support/generated.py writes them."""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT, leakrepro_json

sys.path.insert(0, str(ROOT))
from tests.support.generated import pair


def check(program):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(program.source)
        (result,) = leakrepro_json("check", "--memory-limit", "1GiB", "--", sys.executable, script)["checks"]
    if result["status"] != ("failed" if program.leaks else "passed"):
        print(
            f"{'leak' if program.leaks else 'twin'} {program.name}\n    {result['status']}: {result['message']}",
            flush=True,
        )
    return program.leaks, result["status"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=250)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=3, help="programs at a time; they mostly sleep")
    asked = parser.parse_args()
    programs = [program for seed in range(asked.pairs) for program in pair(asked.first_seed + seed)]
    with ThreadPoolExecutor(asked.jobs) as pool:
        counts = Counter(pool.map(check, programs))
    passes, alarms = counts[True, "passed"], asked.pairs - counts[False, "passed"]
    print(f"{asked.pairs} leaks: {counts[True, 'failed']} failed, {counts[True, 'unmeasured']} exit 3, {passes} passed")
    print(f"{asked.pairs} twins: {counts[False, 'failed']} failed, {counts[False, 'unmeasured']} exit 3")
    return 0 if passes == 0 and alarms <= asked.pairs / 100 else 1


if __name__ == "__main__":
    sys.exit(main())
