"""What `watch` costs over the whole process, start-up and exit included. Run it on an idle machine.

Targets: 0.5 s of fixed cost and 1% of the loop for `watch`, and 1.15 times the whole process for --explain.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import EXPLAIN, FRAMEWORKS, WATCH, command_of, print_table
from support import ROOT

ENTRIES = ("alone", "alone again", WATCH, EXPLAIN)
TRIAL_STEPS = 500
SHORT_SCRIPT = "import time\nfor step in range(100):\n    time.sleep(0.01)\n"


def timed(entry, script, arguments, folder):
    """The seconds of the whole command, and its record."""
    out = folder / "out.json"
    out.unlink(missing_ok=True)
    began = time.perf_counter()
    command = command_of(entry.removesuffix(" again"), out, str(script), arguments)
    subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    return time.perf_counter() - began, json.loads(out.read_text()) if out.exists() else None


def fixed_cost(folder, rounds):
    script = folder / "short.py"
    script.write_text(SHORT_SCRIPT)
    runs = [{entry: timed(entry, script, [], folder)[0] for entry in ENTRIES} for _ in range(rounds)]
    added = [statistics.median(run[entry] - run["alone"] for run in runs) for entry in ENTRIES[1:]]
    print_table(["", *ENTRIES[1:]], [["Added to a script of 1 s", *(f"{each:.2f} s" for each in added)]])


def loop_cost(framework, folder, seconds, rounds):
    script, timing = ROOT / "benchmarks/loops" / f"{framework}_loop.py", folder / "seconds"
    timed("alone", script, [str(TRIAL_STEPS), "0", str(timing)], folder)
    steps = round(TRIAL_STEPS * seconds / float(timing.read_text()), -2)
    wholes, shares, shuffler = {entry: [] for entry in ENTRIES}, [], random.Random(0)
    for _ in range(rounds):
        for entry in shuffler.sample(ENTRIES, len(ENTRIES)):
            whole, record = timed(entry, script, [f"{steps:.0f}", "0", str(timing)], folder)
            wholes[entry].append(whole)
            if entry == WATCH:
                shares.append(record["probe_seconds"] / float(timing.read_text()))
    alone = statistics.median(wholes["alone"])
    ratios = [[whole / alone for whole in wholes[entry]] for entry in ENTRIES[1:]]
    cells = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in ratios]
    return [f"{framework}, {alone:.0f} s", *cells, f"{statistics.median(shares):.2%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="*", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--seconds", type=float, default=20, help="of each loop")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "leakrepro"], check=True)  # as pip does
    with tempfile.TemporaryDirectory() as scratch:
        fixed_cost(Path(scratch), 3 * asked.rounds)
        rows = [loop_cost(each, Path(scratch), asked.seconds, asked.rounds) for each in asked.frameworks]
        print_table(["Whole process", *ENTRIES[1:], "The probe of `watch`, of the loop"], rows)


if __name__ == "__main__":
    main()
