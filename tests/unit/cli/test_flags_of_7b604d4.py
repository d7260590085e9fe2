"""The flags of release 7b604d4. Add to this table, and never take from it."""

import re

import pytest

MEASURING = "as-of device env isolated json memory-limit out python steps timeout with"
SCENARIO = f"{MEASURING} as-reported seed threads"
FLAGS = {
    "": "version",
    "list": "cause framework json",
    "show": "json plot",
    "run": f"{SCENARIO} explain plot variant",
    "watch": f"{MEASURING} explain pid plot rerun",
    "compare": f"{SCENARIO} plot repeat",
    "sweep": f"{SCENARIO} budget force host-memory plot predict variant verify",
    "bisect": f"{SCENARIO} all force from max-peak package plot pre to variant",
    "check": f"{SCENARIO} baseline catalog config expect junit max-gpu-peak max-growth max-peak max-steps no-baseline"
    " no-rerun rerun shard tolerance update-baseline variant",
    "report": "force json keep out redact template",
    "new": "help",
    "doctor": "json python",
    "env list": "json",
    "env prune": "json unused-days",
}


@pytest.mark.parametrize("command", FLAGS)
def test_flags(cli, command):
    help_text = cli(*command.split(), "--help").stdout
    headings = " ".join(re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE))
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", headings))
