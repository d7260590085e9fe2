"""Plant three leaks in a public test suite, and see whether `pytest --leakrepro` ranks them first, and at what cost.

    python benchmarks/suite_leaks.py [SUITE ...] [--pairs 3]

Each suite comes from its source distribution, which pip downloads. The leaks go into three of its own tests.
"""

import argparse
import ast
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from support import MIB

SUITES = {
    "more-itertools": ("11.2.1", ["tests"]),
    "networkx": ("3.6.1", [f"networkx/{part}" for part in ("classes", "generators", "linalg", "readwrite")]),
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


def run(project, *arguments):
    """Return the wall time, the CPU time and the outcome of each test."""
    command = [sys.executable, "-m", "pytest", "-q", "--junitxml=junit.xml", "-o", "junit_family=xunit1", *arguments]
    began, before = time.perf_counter(), os.times()
    subprocess.run(command, cwd=project, capture_output=True)
    seconds, after = time.perf_counter() - began, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    cases = ElementTree.parse(project / "junit.xml").iter("testcase")
    outcomes = {
        (case.get("file"), case.get("classname"), case.get("name")): len(case) and case[0].tag for case in cases
    }
    return seconds, cpu, outcomes


def plant(project, outcomes):
    """Put each leak at the start of a test that passes, in a file of its own. Return the kinds by their lines."""
    tests = sorted((file, name) for (file, _, name), problem in outcomes.items() if file and not problem)
    candidates = [test for test in tests if tests.count(test) == 1 and "[" not in test[1]]
    random.Random(0).shuffle(candidates)
    planted, waiting = {}, list(LEAKS)
    for file, name in candidates:
        path = (project / file).resolve()
        if not waiting or any(place[0] == str(path) for place in planted):
            continue
        functions = [node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", "") == name]
        if len(functions) == 1:
            kind, first, lines = waiting.pop(), functions[0].body[0], path.read_text().split("\n")
            line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
            lines.insert(line - 1, " " * first.col_offset + LEAKS[kind][0])
            path.write_text("\n".join([*lines, "_EVENTS, _VIEWS = [], {}\n"]))
            planted[str(path), line] = kind
    return planted


def measure(name, project, pairs):
    paths = SUITES[name][1]
    planted = plant(project, run(project, *paths)[2])
    walls, cpus, alone, right, differing = [], [], [], 0, set()
    for _ in range(pairs):
        plain, measured = run(project, *paths), run(project, *paths, "--leakrepro-json=kept.json")
        walls.append(measured[0] / plain[0])
        cpus.append(measured[1] / plain[1])
        alone.append(plain[0])
        differing |= {test for test, _ in plain[2].items() ^ measured[2].items()}
        result = json.loads((project / "kept.json").read_text())
        kinds = [planted.get((test["file"], test["line"])) for test in result["tests"][:3]]
        holders = [test["holder"] and test["holder"].rpartition(".")[2] for test in result["tests"][:3]]
        right += set(zip(kinds, holders, strict=True)) == {(kind, holder) for kind, (_, holder) in LEAKS.items()}
    print(f"{name} {SUITES[name][0]}: {len(plain[2])} tests in {statistics.median(alone):.1f} s")
    print(f"  the planted leaks are the top three, with holder and line, in {right} of {pairs} runs")
    for label, ratios in (("wall", walls), ("CPU", cpus)):
        print(f"  {label} time: {statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"  outcomes that differ: {sorted(differing) or 'none'}")
    for found in (*result["tests"], *result["lines"]):
        what = found.get("id") or f"{found['test_count']} tests"
        place = f"{os.path.relpath(found['file'] or project, project)}:{found['line']}"
        kind = planted.get((found["file"], found["line"]), "not planted")
        print(f"  {(found['kept_bytes'] or 0) / MIB:6.2f} MiB  {kind}: {what}, {found['holder']}, {place}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--pairs", type=int, default=3, help="how many times to run each, without and with the flag")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    for name in options.suites:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, download(name, folder), options.pairs)


if __name__ == "__main__":
    main()
