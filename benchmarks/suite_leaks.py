"""Plant three leaks in a public test suite, and see whether `pytest --leakrepro` ranks them first, and at what cost.

    python benchmarks/suite_leaks.py [SUITE ...] [--rounds 3]

Each suite comes from its source distribution, which pip downloads. The leaks go into three of its own tests.
"""

import argparse
import ast
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from support import MIB

SUITES = {
    "more-itertools": ("11.2.1", ["tests"]),
    "networkx": ("3.6.1", [f"networkx/{part}" for part in ("classes", "generators", "linalg", "readwrite")]),
    "sympy": ("1.14.0", ["sympy/core"]),
}
# Each has its statement, and the end of the name of its holder.
LEAKS = {
    "small objects": ("_EVENTS.extend({'step': number} for number in range(40_000))", "_EVENTS"),
    "NumPy view": ("_VIEWS[len(_VIEWS)] = __import__('numpy').ones(6 << 20, 'uint8')[:8]", "_VIEWS"),
    "malloc": ("__import__('ctypes').CDLL(None).malloc(4 << 20)", None),
}


def download(name, folder):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--no-binary={name}", "--dest", folder]
    subprocess.run([*command, f"{name}=={SUITES[name][0]}"], check=True, capture_output=True)
    (archive,) = Path(folder).glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return archive.with_name(archive.name.removesuffix(".tar.gz"))


def start(project, *arguments, core=None):
    command = [sys.executable, "-m", "pytest", "-q", "--junitxml=junit.xml", "-o", "junit_family=xunit1", *arguments]
    pin = None if core is None else lambda: os.sched_setaffinity(0, {core})
    process = subprocess.Popen(
        command, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=pin
    )
    return process, time.perf_counter()


def finish(process, began):
    """Return the elapsed time and the CPU time."""
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def outcomes_in(project):
    cases = ElementTree.parse(project / "junit.xml").iter("testcase")
    return {(case.get("file"), case.get("classname"), case.get("name")): len(case) and case[0].tag for case in cases}


def plant(project, outcomes):
    """Put each leak at the start of a test that passes, chosen at random. Return the kinds by their lines."""
    tests = Counter((file, name) for (file, _, name), problem in outcomes.items() if file and not problem)
    candidates = sorted(test for test, count in tests.items() if count == 1 and "[" not in test[1])
    random.Random(0).shuffle(candidates)
    paths = {}
    for file, name in candidates:
        path = (project / file).resolve()
        functions = [node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", "") == name]
        if len(functions) == 1:
            kind, first, lines = list(LEAKS)[len(paths)], functions[0].body[0], path.read_text().split("\n")
            line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
            lines.insert(line - 1, " " * first.col_offset + LEAKS[kind][0])
            path.write_text("\n".join([*lines, "_EVENTS, _VIEWS = [], {}\n"]))
            paths[kind] = path
        if len(paths) == len(LEAKS):
            break
    lines = {kind: [line.strip() for line in path.read_text().split("\n")] for kind, path in paths.items()}
    return {(str(path), lines[kind].index(LEAKS[kind][0]) + 1): kind for kind, path in paths.items()}


def measure(name, project, rounds):
    paths, flag = SUITES[name][1], "--leakrepro-json=kept.json"
    finish(*start(project, *paths))
    planted = plant(project, outcomes_in(project))
    twin = shutil.copytree(project, project.with_name("twin"))
    for folder in (project, twin):  # This compiles the tests.
        finish(*start(folder, *paths, "--collect-only"))
    ratios, alone, right, differing = defaultdict(list), [], 0, set()
    for _ in range(rounds):
        plain, measured = finish(*start(twin, *paths)), finish(*start(project, *paths, flag))
        alone.append(plain[0])
        ratios["elapsed time, in turn"].append(measured[0] / plain[0])
        ratios["CPU time, in turn"].append(measured[1] / plain[1])
        differing |= {test for test, _ in outcomes_in(twin).items() ^ outcomes_in(project).items()}
        result = json.loads((project / "kept.json").read_text())
        kinds = [planted.get((test["file"], test["line"])) for test in result["tests"][:3]]
        holders = [test["holder"] and test["holder"].rpartition(".")[2] for test in result["tests"][:3]]
        right += set(zip(kinds, holders, strict=True)) == {(kind, holder) for kind, (_, holder) in LEAKS.items()}
        # Two runs that share one core meet the same noise.
        core = max(os.sched_getaffinity(0))
        plain, measured = (
            finish(*run) for run in [start(twin, *paths, core=core), start(project, *paths, flag, core=core)]
        )
        ratios["CPU time, together on one core"].append(measured[1] / plain[1])
    print(f"{name} {SUITES[name][0]}: {len(outcomes_in(twin))} tests in {statistics.median(alone):.1f} s")
    print(f"  the planted leaks are the top three, with holder and line, in {right} of {rounds} runs")
    for label, found in ratios.items():
        print(f"  {label}: {statistics.median(found):.2f} times ({min(found):.2f} to {max(found):.2f})")
    print(f"  outcomes that differ: {sorted(differing) or 'none'}")
    for found in (*result["tests"], *result["lines"]):
        what = found.get("id") or f"{found['test_count']} tests"
        place = f"{os.path.relpath(found['file'] or project, project)}:{found['line']}"
        kind = planted.get((found["file"], found["line"]), "not planted")
        print(f"  {(found['kept_bytes'] or 0) / MIB:6.2f} MiB  {kind}: {what}, {found['holder']}, {place}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--rounds", type=int, default=3, help="how many times to run each, without and with the flag")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    for name in options.suites:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, download(name, folder), options.rounds)


if __name__ == "__main__":
    main()
