"""Run a command under `watch`, and check that it leaks."""

import pytest

from leakrepro.units import KIB

LEAKS = """
    import time
    kept = []
    for step in range(150):
        kept.append(b"x" * (200 << 10))
        time.sleep(0.01)
"""


def watch(cli, *command, options=(), **keywords):
    return cli.json("watch", "--memory-limit", "2GiB", *options, "--", *command, **keywords)


def assert_leaks(record, rate=200 * KIB):
    assert record["verdict"]["label"] == "leak", record["verdict"]["reason"]
    assert record["verdict"]["bytes_per_step"] == pytest.approx(rate, rel=0.1)
