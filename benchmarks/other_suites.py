"""Whether each test of CPython, NumPy and gevent ends the same way watched as it does alone.

Give interpreters that have the `test` package, numpy, gevent, psutil, pytest and hypothesis. Every run is in
namespaces of its own, with only the loopback address, which needs `unshare` and `ip`. Target: only the tests in
suites/expected.toml differ.
"""

import argparse
import collections
import contextlib
import fnmatch
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tomli
from support import LEAKREPRO, ROOT

FOLDER = ROOT / "benchmarks" / "suites"
SUITES = tomli.loads((FOLDER / "modules.toml").read_text())
EXPECTED = tomli.loads((FOLDER / "expected.toml").read_text())
MODES = {"alone": None, "watch": [], "explain": ["--explain"]}
TIMEOUT_SECONDS = 900
RETRIES = 2
# These leave out the tests that need a network, or more memory than this.
LIMITS = {"GEVENTTEST_USE_RESOURCES": "-network", "NPY_AVAILABLE_MEM": "1GB"}
WHOLE_RUN = "the exit status"

Outcomes = dict[str, list[str]]  # The outcome and its details, by test.


class Case(NamedTuple):
    python: str
    version: str
    suite: str
    module: str
    mode: str


def probe_digest() -> str:
    sources = (path.read_bytes() for path in sorted((ROOT / "leakrepro" / "probe").rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:10]


def run(case: Case, only: Sequence[str] = ()) -> Outcomes:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        results, log, work = (Path(scratch, name) for name in ("results", "log", "work"))
        results.touch()
        work.mkdir()
        command = [case.python, str(FOLDER / "run_tests.py"), str(results), case.module, *only]
        if case.mode != "alone":
            command = [*LEAKREPRO, "watch", *MODES[case.mode], "--memory-limit", "6GiB", "--", *command]
        namespaces = ["--net", "--pid", "--kill-child", "--mount-proc", *(["--map-root-user"] if os.geteuid() else [])]
        isolated = ["unshare", *namespaces, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *command]
        variables = {"PYTHONPATH": str(ROOT), "LEAKREPRO_HOME": scratch, "TMPDIR": scratch, **LIMITS}
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                isolated, cwd=work, env=os.environ | variables, start_new_session=True, **streams
            )
            try:
                status = str(process.wait(TIMEOUT_SECONDS))
            except subprocess.TimeoutExpired:
                status = "timeout"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        outcomes = {test: rest for test, *rest in map(json.loads, results.read_text().splitlines())}
        return outcomes | {WHOLE_RUN: [status, log.read_text(errors="replace")[-3000:]]}


def cached(path: Path, case: Case, only: Sequence[str] = ()) -> Outcomes:
    if not path.exists():
        path.write_text(json.dumps(run(case, only)))
    return json.loads(path.read_text())


def outcome_of(outcomes: Outcomes, test: str) -> str:
    return outcomes.get(test, ["not run"])[0]


def is_expected(test: str) -> bool:
    return any(fnmatch.fnmatchcase(test, pattern) for entry in EXPECTED.values() for pattern in entry["tests"])


def stem_of(case: Case, digest: str) -> str:
    return f"{case.version}-{case.module}-{case.mode}" + (f"-{digest}" if case.mode != "alone" else "")


def compare(case: Case, cache: Path, digest: str) -> collections.Counter[str]:
    """A test that differs is run again with nothing beside it, as many of these fail on a busy machine."""
    by_itself, stem = case._replace(mode="alone"), stem_of(case, digest)
    alone, watched = (cached(cache / f"{stem_of(each, digest)}.json", each) for each in (by_itself, case))
    tests = alone.keys() | watched.keys()
    differing = sorted(test for test in tests if outcome_of(alone, test) != outcome_of(watched, test))
    unexpected = [test for test in differing if not is_expected(test)]
    # A crash or a hang is never put down to chance.
    is_retried = unexpected and WHOLE_RUN not in unexpected
    retries = [
        [cached(cache / f"{stem}-{each.mode}{number}.json", each, unexpected) for each in (by_itself, case)]
        for number in range(RETRIES if is_retried else 0)
    ]
    counts = collections.Counter(same=len(tests) - len(differing))
    for test in differing:
        kind = "different" if test in unexpected else "expected"
        again = [[outcome_of(each, test) for each in pair] for pair in retries if test in unexpected]
        if again and all(first == second != "not run" for first, second in again):
            kind = "unsteady"
        counts[kind] += 1
        outcomes = f"{outcome_of(alone, test)} alone, {outcome_of(watched, test)} watched"
        print(f"{kind}: {case.version} {case.mode} {case.module}: {test}: {outcomes} {again or ''}", flush=True)
    return counts


def modules_of(python: str, suite: str) -> list[str]:
    prefix, names = SUITES[suite]["prefix"], SUITES[suite]["modules"].split()
    script = "import sys, importlib.util; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    return subprocess.check_output([python, "-c", script, *(prefix + name for name in names)], text=True).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the results, from which a run resumes")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["watch", "explain"])
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of modules, such as 'gevent.*'")
    parser.add_argument("--without", nargs="+", default=[], help="patterns of modules to leave out")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    asked = parser.parse_args()
    asked.cache.mkdir(parents=True, exist_ok=True)
    cases = []
    for python in asked.pythons:
        version = subprocess.check_output([python, "--version"], text=True).split()[1]
        subprocess.run([python, "-m", "compileall", "-q", ROOT / "leakrepro" / "probe"], check=True)
        for suite in SUITES:
            for module in modules_of(python, suite):
                is_wanted = any(fnmatch.fnmatch(module, pattern) for pattern in asked.only)
                if is_wanted and not any(fnmatch.fnmatch(module, pattern) for pattern in asked.without):
                    cases += [Case(python, version, suite, module, mode) for mode in asked.modes]
    cases.sort(key=lambda case: asked.modes.index(case.mode))
    digest = probe_digest()
    totals: dict[tuple[str, ...], collections.Counter[str]] = collections.defaultdict(collections.Counter)
    runs = dict.fromkeys([*(case._replace(mode="alone") for case in cases), *cases])
    with ThreadPoolExecutor(asked.jobs) as pool:
        list(pool.map(lambda case: len(cached(asked.cache / f"{stem_of(case, digest)}.json", case)), runs))
    for case in cases:
        if case.mode != "alone":
            totals[case.mode, case.suite, case.version].update(compare(case, asked.cache, digest))
    for key, counts in sorted(totals.items()):
        print(*key, dict(counts))
    sys.exit(any(counts["different"] for counts in totals.values()))


if __name__ == "__main__":
    main()
