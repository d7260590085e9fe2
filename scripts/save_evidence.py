"""Save runs' records as fixtures in tests/data/evidence, each with the diagnosis that it gets now.

    python scripts/save_evidence.py RECORD.json...

That diagnosis is only the tool's own output. Add what the script really does to truth.tsv, as the README there says.
"""

import gzip
import json
import re
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from leakrepro.experiments.judging import make_record
from leakrepro.record.model import Measurement
from leakrepro.record.storage import load_record

FOLDER = Path(__file__).resolve().parent.parent / "tests/data/evidence"
UNUSED = {"packages": {}, "environment": {}, "log_tail": "", "traceback": ""}
FOLDERS = re.compile(r"""(?<=["'])/[^"']*/""")  # they say nothing of the leak, and something of the machine


def main():
    FOLDER.mkdir(exist_ok=True)
    answers_path = FOLDER / "answers.json"
    answers = json.loads(answers_path.read_text()) if answers_path.exists() else {}
    for path in map(Path, sys.argv[1:]):
        record = load_record(path)
        for line in record.library_lines:
            line.code = ""  # it is someone else's
        for stack in record.allocations:
            stack.frames = [frame if frame.owner == "user" else replace(frame, code="") for frame in stack.frames]
        fields = {name: getattr(record, name) for name in Measurement.__struct_fields__} | UNUSED
        text = FOLDERS.sub("", msgspec.json.encode(Measurement(**fields)).decode())
        (FOLDER / f"{path.stem}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
        role = next((part.role for part in record.parts if part.decides), "main")
        judged = make_record(msgspec.json.decode(text, type=Measurement), record.scenario or record.command, role)
        found = judged.diagnosis
        answers[path.stem] = [role, judged.verdict.label, found.cause, found.holder, found.line, found.confirmed]
    lines = [f" {json.dumps(name)}: {json.dumps(answer)}" for name, answer in sorted(answers.items())]
    answers_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
