"""Score `fix` on programs that leak, or with --catalog on the built-in scenarios.

The folder's truth.tsv has a `name` (a folder with a main.py) or a `file` for each program, and perhaps its `needs`.
Each proven patch is then checked without `fix`: git applies it, `watch` runs both versions, and their peaks and output
are shown. A line that has a time in it, or an unseeded number, differs by itself, so read any that are printed.
"""

import argparse
import csv
import importlib.metadata
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from packaging.requirements import Requirement
from support import LEAKREPRO, MIB

from leakrepro.catalog.scenario import builtin_scenarios

LIMIT = ["--memory-limit", "4GiB"]


def run_fix(name, arguments, cwd, keep):
    began = time.monotonic()
    command = [*LEAKREPRO, "fix", "--json", "--time-budget", "5m", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    result = json.loads(done.stdout) if done.stdout else {"proven": False, "tried": [], "reason": done.stderr[-300:]}
    seconds = time.monotonic() - began
    outcome = f"PROVEN  {result['proof']['change']}" if result["proven"] else f"none    {result['reason']}"
    print(f"{name:28}{seconds:4.0f} s {len(result['tried']):2} tried  {outcome}", flush=True)
    for tried in [] if result["proven"] else result["tried"]:
        print(f"    {tried['change']}: {tried['result']}. {tried['reason']}", flush=True)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / f"{name}.json").write_text(done.stdout)
        (keep / f"{name}.log").write_text(done.stderr)
    return result


def watch(folder, script, options):
    record = folder.parent / "record.json"
    command = [*LEAKREPRO, "watch", *LIMIT, *options, "--out", record, "--", "python", script]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return json.loads(record.read_text()), output.splitlines()


def audit(result, folder, script, needs):
    before, old_lines = watch(folder, script, needs)
    subprocess.run(["git", "apply", result["patch"]], cwd=folder, check=True)
    built = result["proof"]["after"]["built_environment"] or {"requirements": []}
    after, new_lines = watch(folder, script, needs + [f"--with={pin}" for pin in built["requirements"]])
    changed = [(old, new) for old, new in zip(old_lines, new_lines, strict=False) if old != new]
    verdicts = f"{before['verdict']['label']} to {after['verdict']['label']}"
    peaks = f"{before['peak_bytes'] / MIB:.0f} to {after['peak_bytes'] / MIB:.0f} MiB"
    print(f"    {verdicts}, {peaks}, {len(old_lines)} to {len(new_lines)} lines, {len(changed)} differ", *changed[-1:])


def programs(arguments):
    with (arguments.folder / "truth.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row.get("truth", "leak") == "leak"]
    for row in rows:
        name = row.get("name") or row["file"]
        if arguments.only and not any(part in name for part in arguments.only):
            continue
        needs = [f"--with={pin}" for pin in row.get("needs", "").split() if pin != "-" and not arguments.as_installed]
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = Path(scratch, "project"), arguments.folder / name
            script = "main.py" if source.is_dir() else name
            folder.mkdir()
            shutil.copytree(source, folder, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, folder)
            result = run_fix(name, [*LIMIT, *needs, "--", "python", script], folder, arguments.keep)
            if result["proven"] and not arguments.no_audit:
                audit(result, folder, script, needs)
        yield result


def scenarios(arguments):
    """The variant is chosen here, as a user would choose it. `fix` sees only the code and the run."""
    for scenario in builtin_scenarios():
        if arguments.only and not any(part in scenario.name for part in arguments.only):
            continue
        reported = [pair for pair in scenario.metadata.variants.items() if pair[1].role == "reported"]
        name, variant = next((pair for pair in reported if pair[1].expect != "stable"), reported[0])
        options = ["--as-reported"] if variant.expect_reported == "leak" else []
        if not options and any(not is_installed(requirement) for requirement in scenario.dependencies):
            options = ["--isolated"]
        with tempfile.TemporaryDirectory() as folder:
            yield run_fix(scenario.name, [scenario.name, "--variant", name, *options], folder, arguments.keep)


def is_installed(requirement):
    name = Requirement(requirement).name
    return any(importlib.metadata.distributions(name=name)) or any(importlib.metadata.distributions(name=f"{name}-cpu"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "fixes")
    parser.add_argument("--catalog", action="store_true")
    parser.add_argument("--only", nargs="*", help="just those with one of these in their name")
    parser.add_argument("--keep", type=Path, help="a folder to save the results in")
    parser.add_argument("--no-audit", action="store_true", help="do not check the patches")
    parser.add_argument("--as-installed", action="store_true", help="install none of the programs' needs")
    arguments = parser.parse_args()
    results = list(scenarios(arguments) if arguments.catalog else programs(arguments))
    print(f"{sum(result['proven'] for result in results)} of {len(results)} proven")


if __name__ == "__main__":
    main()
