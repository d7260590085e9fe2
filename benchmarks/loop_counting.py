"""What it costs to count a loop that has no counter: nanoseconds of CPU time for each item, alone and under `watch`."""

import argparse
import os
import subprocess
import sys
import tempfile

from support import LEAKREPRO, ROOT

SCRIPT = """
import itertools, json, time
def numbers(count):
    for number in range(count):
        yield number
def main(row=[0] * 1000):
    for item in {items}:
        {body}
began = time.thread_time()
main()
print((time.thread_time() - began) / {count} * 1e9)
"""
# Each has the loop's items, its body, and the number of items that are taken in all.
LOOPS = {
    "empty, over a generator": ("numbers(10**7)", "pass", 10**7),
    "empty, over a C iterator": ("itertools.repeat(0, 4 * 10**7)", "pass", 4 * 10**7),
    "parsing a line of JSON": ("""itertools.repeat('{"a": [1, 2, 3]}', 400_000)""", "json.loads(item)", 400_000),
    "other lists, in a loop over a list": ("[0] * 20_000", "[value for value in row]", 2 * 10**7),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    asked = parser.parse_args()
    for name, (items, body, count) in LOOPS.items():
        with tempfile.TemporaryDirectory() as folder:
            script = os.path.join(folder, "loop.py")
            with open(script, "w") as file:
                file.write(SCRIPT.format(items=items, body=body, count=count))
            options = {"cwd": ROOT, "env": os.environ | {"LEAKREPRO_HOME": folder}, "stderr": subprocess.DEVNULL}
            commands = [asked.python, script], [*LEAKREPRO, "watch", "--", asked.python, script]
            rounds = [[float(subprocess.check_output(run, **options)) for run in commands] for _ in range(asked.rounds)]
        alone, watched = map(min, zip(*rounds, strict=True))
        print(f"{name}: {alone:.1f} ns alone, {watched:.1f} ns watched", flush=True)


if __name__ == "__main__":
    main()
