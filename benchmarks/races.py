"""Whether the programs in tests/programs/races behave in every round. Target: 100 rounds, with the cores busy."""

import argparse
import contextlib
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT, busy_core

sys.path.insert(0, str(ROOT))
from tests.support.racy_inputs import RACY_INPUTS, check


def holds(name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            check(name, Path(folder))
        except Exception as error:
            print(f"{name}: {error!r}"[:3000], flush=True)
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=4, help="runs at once")
    parser.add_argument("--only", nargs="+", choices=RACY_INPUTS, default=list(RACY_INPUTS))
    parser.add_argument("--already-busy", action="store_true", help="add no spinning cores")
    asked = parser.parse_args()
    failures = 0
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(asked.jobs) as pool:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(busy_core(not asked.already_busy))
        for name in asked.only:
            held = sum(pool.map(holds, [name] * asked.rounds))
            print(f"{name}: {held} of {asked.rounds}, at a load of {os.getloadavg()[0]:.1f}", flush=True)
            failures += asked.rounds - held
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
