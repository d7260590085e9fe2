"""Whether programs behave under `watch` and `watch --explain` as they do alone: same output, files and exit status.

Give the interpreters to try. Target: no difference in 50 rounds on each of Python 3.10 to 3.14, with the cores busy.
"""

import argparse
import collections
import functools
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from support import ROOT, busy_core

sys.path.insert(0, str(ROOT))
from tests.support.differential import MODES, PROGRAMS, probe_faults, run


@functools.cache
def alone(program, python):
    """No program's behaviour depends on its hash seed."""
    return run(program, python, "alone", seed=0)[0]


def compare(case):
    program, python, mode, seed = case
    expected, (behaviour, measurement) = alone(program, python), run(*case)
    if behaviour != expected or probe_faults(measurement):
        print(f"{program}, {mode}, seed {seed}: {probe_faults(measurement)}", flush=True)
    for field, one, other in zip(expected._fields, expected, behaviour, strict=True):
        if one != other:
            print(f"  {field} alone:   {str(one)[-600:]!r}\n  {field} watched: {str(other)[-600:]!r}", flush=True)
    return "different" if behaviour != expected else "unmeasured" if probe_faults(measurement) else "same"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=4, help="runs at once")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--already-busy", action="store_true", help="add no spinning core")
    asked = parser.parse_args()
    problems = 0
    with busy_core(not asked.already_busy), ProcessPoolExecutor(asked.jobs) as pool:
        for python in asked.pythons:
            subprocess.run([python, "-m", "compileall", "-q", ROOT / "leakrepro/probe"], check=True)
            cases = [
                (each, python, mode, seed) for seed in range(asked.rounds) for each in asked.only for mode in MODES
            ]
            counts = collections.Counter(pool.map(compare, cases))
            version = subprocess.check_output([python, "--version"], text=True).strip()
            print(f"{version}: {dict(counts)}", flush=True)
            problems += len(cases) - counts["same"]
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
