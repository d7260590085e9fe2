"""Write a training loop, run it under `watch --explain`, and check whom it blames."""

import json
import sys
import textwrap

STEPS = 300
LOOP = """
import time
import leakrepro
{setup}
def main():
    {local}
    losses = []
    for step in range({steps}):
        time.sleep(0.002)
        losses.append(step / 3)
        {body}
        leakrepro.step()
main()
"""
NATIVE = "import ctypes\nlibc = ctypes.CDLL(None)\ntext = b'x' * 65535"
NATIVE_BODY = "libc.strdup(text)  # here"


def script(body, setup="", local="pass", steps=STEPS):
    return LOOP.format(body=body, setup=textwrap.dedent(setup), local=local, steps=steps)


def explain(cli, source, *options, python=sys.executable, **keywords):
    path = cli.write("train.py", source)
    limit = [] if "--memory-limit" in options else ["--memory-limit", "1GiB"]
    record = cli.json("watch", "--explain", *limit, *options, "--", python, path, **keywords)
    assert_explain_kept_working(record)
    return record


def assert_explain_kept_working(record):
    """A busy machine can make it give up a snapshot. The holder must be found all the same."""
    warnings = [warning for warning in record["warnings"] if "gave up a snapshot" not in warning]
    assert not [warning for warning in warnings if "--explain" in warning]


def assert_blames(record, cause, holder):
    diagnosis = record["diagnosis"]
    assert (diagnosis["cause"], diagnosis["holder"]) == (cause, holder), (record["verdict"], diagnosis)
    assert diagnosis["file"].endswith("train.py")
    assert record["command"]["source"].splitlines()[diagnosis["line"] - 1].endswith("# here"), diagnosis


INSTALLED = "import os, sys\nsys.path.append(os.path.abspath('site-packages'))\n"


def install(cli, source):
    """As the package `tracking` 1.2, of the distribution `model-tracking`."""
    cli.write("site-packages/tracking/__init__.py", source)
    cli.write("site-packages/model_tracking-1.2.dist-info/METADATA", "Name: model-tracking\nVersion: 1.2\n")
    cli.write("site-packages/model_tracking-1.2.dist-info/RECORD", "tracking/__init__.py,,\n")


def shown(cli, record):
    return cli.in_process("show", cli.write("record.json", json.dumps(record))).stdout
