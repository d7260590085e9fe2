"""Follow each remedy in leakrepro/messages/keepers.toml on the real library, and measure what it saves.

Each entry has a script in benchmarks/keepers/, which grows as it is. The comments at its top are TOML:
  keeper    the first of the entry's classes, threads, files, natives or calls
  remedies  the arguments that each make the script follow one remedy
  cases     optional arguments that each choose another of the entry's classes
  needs     optional requirements, given to --with unless they are installed
  options   optional options of `watch` for a remedy, such as a newer release to take the place of one in `needs`
Fails if an entry has no script, if a run fails, or if a remedy saves less than half of the growth.
"""

import argparse
import itertools
import sys
from importlib import metadata
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from support import MIB, ROOT, leakrepro_json


def header(script):
    comments = itertools.takewhile(lambda line: line.startswith("# "), script.read_text().splitlines())
    return tomli.loads("\n".join(line[2:] for line in comments))


def is_installed(requirement):
    try:
        return metadata.version(requirement.name) in requirement.specifier
    except metadata.PackageNotFoundError:
        return False


def watch(script, words, options):
    needs = map(Requirement, header(script).get("needs", []))
    missing = [need for need in needs if not is_installed(need) and f"--with={need.name}=" not in " ".join(options)]
    options = [*options, *(f"--with={need}" for need in missing)]
    python = "python" if any(option.startswith("--with") for option in options) else sys.executable
    settings = ["--memory-limit=2GiB", "--timeout=120", "--device=cpu", "--env=USE_TF=0"]
    record = leakrepro_json("watch", *settings, *options, "--", python, script, *filter(None, words))
    if record["outcome"] != "completed":
        raise RuntimeError(f"{record['outcome']}: {record['traceback'] or record['log_tail']}")
    return record


def growth(record, entry):
    """From the first step to the highest: in threads if they are what piles up, or else in resident MiB."""
    samples = record["samples"]
    column, unit = (samples["counters"]["threads"], 1) if "threads" in entry else (samples["layers"]["anon"], MIB)
    readings = [reading for reading in column if reading is not None]
    return (max(readings) - readings[0]) / unit


def check(script, entry, case, explain):
    """Yield whether each check passed, and what was seen."""
    about, unit = header(script), "threads" if "threads" in entry else "MiB"
    before = growth(watch(script, [case], []), entry)
    yield before >= 4, f"{before:.1f} {unit} as it is"
    for remedy in about["remedies"]:
        after = growth(watch(script, [case, remedy], about.get("options", {}).get(remedy, [])), entry)
        yield after <= before / 2, f"{after:.1f} {unit} with {remedy}"
    if explain:
        found = watch(script, [case], ["--explain"])["diagnosis"] or {}
        is_given = found.get("fix") == entry["advice"]
        yield is_given, f"advised for {found.get('holder') or found.get('cause')}: {is_given or found.get('fix')}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="just the scripts with this in their name")
    parser.add_argument("--explain", action="store_true", help="check too that --explain gives each entry's advice")
    arguments = parser.parse_args()
    scripts = {header(script)["keeper"]: script for script in Path(__file__).with_suffix("").glob("*.py")}
    failures = 0
    for entry in tomli.loads((ROOT / "leakrepro/messages/keepers.toml").read_text())["keepers"]:
        name = next(entry[key][0] for key in ("classes", "threads", "files", "natives", "calls") if key in entry)
        script = scripts.get(name)
        if script is None:
            failures += 1
            print(f"{name}: FAILED, it has no script")
        elif arguments.only in script.name:
            for case in header(script).get("cases", [""]):
                print(script.name, case, flush=True)
                try:
                    for is_right, seen in check(script, entry, case, arguments.explain):
                        failures += not is_right
                        print(f"    {'ok' if is_right else 'FAILED':7}{seen}", flush=True)
                except RuntimeError as error:
                    failures += 1
                    print(f"    FAILED {error}", flush=True)
    print(f"{failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
