"""Score `watch` on a folder of training scripts with known answers.

The folder's truth.tsv has the columns file, truth (leak, no-leak or healthy, bounded, or another, which is not
scored) and lines (where to look).
With --explain the lines are scored too, and so are the optional columns cause and holder (a part of its path).
The optional column needs lists requirements, which are installed as --with installs them.
"""

import argparse
import csv
import json
import sys
from collections import Counter
from pathlib import Path

from support import leakrepro_json

RIGHT_LABELS = {
    "leak": {"leak"},
    "no-leak": {"stable", "plateau"},
    "healthy": {"stable", "plateau"},
    "bounded": {"plateau"},
}


def score_diagnosis(case, script, diagnosis):
    is_right = {"line": diagnosis["file"] == str(script) and str(diagnosis["line"]) in case["lines"].split(",")}
    if case.get("cause", "-") != "-":
        is_right["cause"] = diagnosis["cause"] == case["cause"]
    if case.get("holder", "-") != "-":
        is_right["holder"] = case["holder"] in (diagnosis["holder"] or "")
    return [(part, "right" if ok else "WRONG" if diagnosis[part] else "unknown") for part, ok in is_right.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="just the files with this in their name")
    parser.add_argument("--keep", type=Path, help="a folder to save the records in")
    parser.add_argument("--explain", action="store_true", help="score the diagnosis too")
    arguments = parser.parse_args()
    with (arguments.folder / "truth.tsv").open() as file:
        cases = [case for case in csv.DictReader(file, delimiter="\t") if arguments.only in case["file"]]

    right = scored = undecided = false_alarms = 0
    marks, placed = Counter(), Counter()
    for case in cases:
        script = (arguments.folder / case["file"]).resolve()
        needs = [f"--with={each}" for each in case.get("needs", "").split()]
        options = [*["--explain"] * arguments.explain, *needs, "--memory-limit", "4GiB"]
        record = leakrepro_json("watch", *options, "--", "python" if needs else sys.executable, script)
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
            (arguments.keep / f"{script.stem}.json").write_text(json.dumps(record))
        label, mark = record["verdict"]["label"], "not scored"
        if case["truth"] in RIGHT_LABELS:
            scored += 1
            right += label in RIGHT_LABELS[case["truth"]]
            false_alarms += case["truth"] in ("no-leak", "healthy") and label == "leak"
            undecided += label == "inconclusive"
            mark = "right" if label in RIGHT_LABELS[case["truth"]] else {"inconclusive": "unknown"}.get(label, "WRONG")
        steps = f"{record['steps']} steps by {record['step_source']}"
        print(f"{case['file']:26} {case['truth']:11} {label:13} {mark:11} {steps}", flush=True)
        if case["lines"] != "-":
            allocated = record["diagnosis"]["allocated_line"]
            grows = case["truth"] in ("leak", "bounded")
            placed.update([allocated is not None] * grows)
            print(f"    allocated at line {allocated}", flush=True)
        if arguments.explain and case["lines"] != "-":
            found = score_diagnosis(case, script, record["diagnosis"])
            marks.update(found if case["truth"] in ("leak", "bounded") else [])
            print("   ", *(f"{part} {mark} ({record['diagnosis'][part]});" for part, mark in found), flush=True)
    print(f"{right} of {scored} verdicts right, {undecided} inconclusive; {false_alarms} healthy scripts called a leak")
    print(f"{placed[True]} of {placed.total()} that grow have an allocating line")
    for part in dict.fromkeys(part for part, _ in marks):
        print(f"{part}s of leaks:", ", ".join(f"{marks[part, mark]} {mark}" for mark in ("right", "unknown", "WRONG")))
    return 0 if right == scored and not any(mark == "WRONG" for _, mark in marks) else 1


if __name__ == "__main__":
    sys.exit(main())
