"""What `watch` costs: in CPU time, at a fixed price, in pauses, and beside many workers, threads or lines.

Two runs one after the other can differ by half on a shared machine. So for CPU time a watched run and a bare one start
together on one core, where they meet the same noise. Each then lasts twice as long, which doubles what timers cost.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import EXPLAIN, FRAMEWORKS, WATCH, command_of, print_table
from support import ROOT

LOOPS = (*FRAMEWORKS, "objects")
TRIAL_STEPS = 500
SHORT_SCRIPT = "import time\nfor step in range(100):\n    time.sleep(0.01)\n"


def start(entry, script, arguments, out, core=None):
    out.unlink(missing_ok=True)
    command = command_of(entry.removesuffix(" again"), out, str(script), arguments)
    pin = None if core is None else lambda: os.sched_setaffinity(0, {core})
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=pin)


def cpu_seconds(process):
    """Of its whole tree, once it has ended."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{process.args} failed")
    return usage.ru_utime + usage.ru_stime


def timed(entry, script, arguments, folder):
    began = time.perf_counter()
    cpu_seconds(start(entry, script, arguments, folder / "out.json"))
    return time.perf_counter() - began


def pair(entry, script, arguments, folder):
    """The CPU seconds of that entry, and of a bare run beside it."""
    core = max(os.sched_getaffinity(0))
    both = [start(name, script, arguments, folder / f"{name}.json", core) for name in (entry, "alone")]
    return list(map(cpu_seconds, both))


def summary(values, form="{:.2f}"):
    return f"{form} ({form} to {form})".format(statistics.median(values), min(values), max(values))


def short_script(folder):
    (folder / "short.py").write_text(SHORT_SCRIPT)
    return folder / "short.py"


def fixed_cost(folder, asked):
    script, entries = short_script(folder), ("alone", WATCH, EXPLAIN)
    runs = [{entry: timed(entry, script, [], folder) for entry in entries} for _ in range(3 * asked.rounds)]
    added = [summary([run[entry] - run["alone"] for run in runs]) for entry in entries[1:]]
    print_table(["", *entries[1:]], [["Seconds added to a script of 1 s", *added]])


def loop_cost(folder, asked):
    entries, rows, timing = asked.entries, [], folder / "seconds"
    empty = {entry: [pair(entry, short_script(folder), [], folder) for _ in range(3)] for entry in entries}
    fixed = {entry: statistics.median(ours - bare for ours, bare in pairs) for entry, pairs in empty.items()}
    for loop in asked.loops:
        script = ROOT / "benchmarks/loops" / f"{loop}_loop.py"
        timed("alone", script, [str(TRIAL_STEPS), "0", str(timing)], folder)
        arguments = [f"{round(TRIAL_STEPS * asked.seconds / float(timing.read_text()), -2):.0f}", "0", str(timing)]
        pairs = {entry: [pair(entry, script, arguments, folder) for _ in range(asked.rounds)] for entry in entries}
        ratios = [summary([(ours - fixed[entry]) / bare for ours, bare in pairs[entry]], "{:.3f}") for entry in entries]
        rows.append([f"{loop}, {pairs[entries[0]][0][1]:.0f} s", *ratios])
    rows.append(["The fixed cost that is left out", *(f"{fixed[entry]:.2f} s" for entry in entries)])
    print_table(["CPU time of the whole tree", *entries], rows)


def pauses(folder, asked):
    def longest(loop):
        timed(EXPLAIN, ROOT / "benchmarks/loops" / f"{loop}_loop.py", ["2000", "0", str(folder / "seconds")], folder)
        return json.loads((folder / "out.json").read_text())["inspection"]["longest_pause_seconds"]

    cells = [summary([longest(loop) for _ in range(asked.rounds)], "{:.3f}") for loop in asked.loops]
    print_table(["", *asked.loops], [["The longest pause under --explain, in seconds", *cells]])


def long_script(folder):
    functions = "".join(
        f"def f{n}(x):\n    d = {{}}\n    d.update(a=x)\n    y = d['a']\n    return y + 1\n" for n in range(4000)
    )
    loops = "rows, kept = [], []\nfor n in range(100):\n    rows.append(f7(n))\n    time.sleep(0.005)\n"
    loops += "for step in range(200):\n    kept.append(b'x' * 200_000 * len(rows[:1]))\n    time.sleep(0.005)\n"
    (folder / "long.py").write_text(f"import time\n{functions}{loops}")
    return folder / "long.py"


def crowds(folder, asked):
    scripts = {
        "100 workers": ROOT / "benchmarks/crowds/workers.py",
        "200 threads": ROOT / "benchmarks/crowds/threads.py",
        "20,000 lines": long_script(folder),
    }
    rows, entries = [], ("alone", WATCH, EXPLAIN)
    for name, script in scripts.items():
        runs = [{entry: timed(entry, script, [], folder) for entry in entries} for _ in range(asked.rounds)]
        ratios = [summary([run[entry] / run["alone"] for run in runs]) for entry in entries[1:]]
        rows.append([f"{name}, {runs[0]['alone']:.1f} s", *ratios])
    print_table(["Elapsed time, with the fixed cost", *entries[1:]], rows)


PARTS = {"fixed": fixed_cost, "loops": loop_cost, "pauses": pauses, "crowds": crowds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--loops", nargs="*", choices=LOOPS, default=LOOPS)
    parser.add_argument("--entries", nargs="*", default=["alone again", WATCH, EXPLAIN], help="such as memray")
    parser.add_argument("--seconds", type=float, default=20, help="of each loop")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "leakrepro"], check=True)  # as pip does
    with tempfile.TemporaryDirectory() as scratch:
        for part in asked.parts:
            PARTS[part](Path(scratch), asked)


if __name__ == "__main__":
    main()
