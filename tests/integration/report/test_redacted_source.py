"""A real run's script loses its secrets, and still runs."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support import unwrapped
from tests.support.privacy import HEX, OTHER_HEX, assert_absent

HOOK_PATH = "T1TEAMTEAM/B2BOTBOT/" + "z9y8x7w6v5u4" + "t3s2r1q0p9o8"
LOOP = "kept = []\nfor i in range(100): kept.append(bytearray(200000)); time.sleep(0.004)\n"


@pytest.fixture(autouse=True)
def _known_account(monkeypatch):
    monkeypatch.setenv("USER", "tom")


def report_on(cli, source, *arguments):
    cli.write("train.py", textwrap.dedent(source) + LOOP)
    cli("watch", "--memory-limit=512MiB", "--out=run.json", "--", sys.executable, "train.py", *arguments)
    answer = cli.json("report", "run.json", "--out=out")
    ran = subprocess.run([sys.executable, "out/repro.py"], cwd=cli.folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return answer, {path.name: path.read_bytes() for path in (cli.folder / "out").iterdir()}, ran.stdout


def test_no_private_value_reaches_a_file_and_each_is_listed(cli):
    source = f"""
        import os, time
        def login(*words): pass
        login("{HEX}")
        BOARD = "{OTHER_HEX}"
        NOTIFY = "https://hooks.example.org/services/{HOOK_PATH}"
        BASIC_AUTH = ("jmeyer", "Batt3ryStaple")
        PASSWORD = ("Br4cketed")
        first = os.getenv("smtp_password", "Def4ultValue")
        second = os.environ.get("PG_PASSWORD") or "Fallb4ckValue"
        MYSTERY = "zebra7stripes", "Okapi8Stripes"
    """
    answer, files, _ = report_on(cli, source, "-p", "Rainy2031", "--output", "/scratch/kowalski/exp")
    private = [HEX, OTHER_HEX, *HOOK_PATH.split("/"), "Batt3ryStaple", "Br4cketed", "Def4ultValue", "Fallb4ckValue"]
    assert_absent([*private, "Rainy2031", "Okapi8", "jmeyer", "kowalski"], files)

    places = {place for entry in answer["replaced"] for place in entry["places"]}
    assert {*(f"line {number}" for number in range(3, 10)), "arguments"} <= places
    assert answer["kept"] == [{"text": "zebra7stripes", "reason": "shaped like a password", "places": ["line 10"]}]
    shown = unwrapped(cli.in_process("report", "run.json", "--out=again").stdout)
    assert "Br4... REDACTED given as PASSWORD line 7" in shown
    assert "zebra7stripes shaped like a password line 10" in shown
    assert [word for word in private if word in shown + json.dumps(answer)] == []


def test_healthy_code_and_its_arguments_are_published_as_they_are(cli):
    source = """
        import argparse, time
        parser = argparse.ArgumentParser()
        parser.add_argument("--token-kind"); parser.add_argument("--key"); parser.add_argument("--user-dim", type=int)
        parser.add_argument("--last-pass", default="decode"); parser.add_argument("--host", default="node3")
        parser.add_argument("--user", default="projection"); parser.add_argument("-p", "--precision")
        parser.add_argument("--token", choices=["character", "subword"])
        args = parser.parse_args()
        fields = {"user": "buyer_id", "username": "name"}
        scores = {"precision@n": 1, "mrr@n": 2, "pass@10": 3}
        other_pass = "encode"
        class Net:
            def encode(self): return 5
            def decode(self): return 7
            def __matmul__(self, other): return 11
        a = B = Net()
        print(f"{(a@B).real} {a@B}", len(scores), getattr(a, other_pass)(), getattr(a, args.last_pass)())
    """
    arguments = ["--token-kind", "piece", "--key", "loss", "--user-dim", "8", "-p", "Mixed16", "--token", "character"]
    answer, files, output = report_on(cli, source, *arguments)
    command = json.loads(files["record.json"])["command"]
    assert (command["source"], command["script_argv"]) == ((cli.folder / "train.py").read_text(), arguments)
    assert "11 11 3 5 7\n" in output
    assert "projection" in [entry["text"] for entry in answer["kept"]]
