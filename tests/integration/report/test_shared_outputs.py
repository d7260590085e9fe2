"""No secret of a real run reaches anything that is meant to be shared."""

import subprocess
import sys

from tests.support import unwrapped
from tests.support.privacy import everything_in

LEAKS = """
kept = {}
for step in range(200):
    kept.setdefault(KEY, []).append(bytearray(b"x") * 200_000)
    time.sleep(0.005)
"""


def test_a_real_check_publishes_no_password_and_no_key_of_a_holder(cli):
    cli.write("train.py", "import os, time\nDB_PASSWORD_PROD = 'Invented36redwood'\nKEY = open('key').read()" + LEAKS)
    cli.write("key", "patient jane roe")
    (cli.folder / "shared").mkdir()
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(cli.folder / "shared/summary.md")}
    command = ["--memory-limit=1GiB", "--", sys.executable, "train.py", "--password", "Madeup7Value"]
    done = cli("check", "--explain", "--junit=shared/junit.xml", "--out=shared", *command, env=env, status=1)
    baseline = ["check", "--expect=leak", "--baseline=shared/baseline.json"]
    cli(*baseline, "--update-baseline", *command)
    assert "no entry" not in unwrapped(cli(*baseline, *command).stdout)

    published = everything_in(cli.folder / "shared") + unwrapped(done.stdout + done.stderr).lower()
    assert "kept['redacted']" in published
    assert [word for word in ("madeup7", "invented36", "jane roe") if word in published] == []


def test_repro_py_still_runs_and_the_report_says_what_it_depends_on(cli):
    start = """import hashlib, time, uuid
KEY = uuid.UUID("0123456789abcdef0123456789abcdef")
EXPECTED = "5d41402abc4b2a76b9719d911017c592"
assert hashlib.md5(b"hello").hexdigest() == EXPECTED
API_KEY = "Invented38sycamore"
def log_in(): return service.Client(API_KEY)
"""
    cli("watch", "--memory-limit=1GiB", "--", sys.executable, cli.write("train.py", start + LEAKS))
    assert "line 6 uses it in Client()" in unwrapped(cli.in_process("report", "--out=bug").stdout)
    assert "0123456789abcdef" not in everything_in(cli.folder / "bug")
    done = subprocess.run([sys.executable, "repro.py"], cwd=cli.folder / "bug", capture_output=True, text=True)
    assert "Result: LEAK" in done.stdout, done.stderr
