"""A job that runs out of memory while one statement builds its data. No variable has that data yet."""

import sys
import textwrap

import pytest

ARRAYS = "return np.ones((500, 1000))"
# Each has the statement, and the variable that gets its result.
WAYS = {
    "a list": ("data = [load(i) for i in range(1000)]", "data"),
    "a dict": ("data = {i: load(i) for i in range(1000)}", "data"),
    "map": ("data = list(map(load, range(1000)))", "data"),
    "stacked": ("data = np.stack([load(i) for i in range(1000)])", "data"),
    "a generator": ("def rows():\n    for i in range(1000):\n        yield load(i)\ndata = list(rows())", "data"),
    "an argument": ("def train(data): ...\ntrain([load(i) for i in range(1000)])", None),
}


def diagnose(cli, load, statement, status=137):
    """Return the diagnosis, and the number of the script's last line."""
    head = "import ctypes, time\nimport numpy as np\ndef load(i):\n    time.sleep(0.05)\n"
    source = f"{head}{textwrap.indent(load, '    ')}\n{statement}\n"
    script = cli.write("load.py", source)
    record = cli.json("watch", "--explain", "--memory-limit", "600MiB", "--", sys.executable, script, status=status)
    assert record["verdict"]["label"] == "leak"
    return record["diagnosis"], source.count("\n")


@pytest.mark.parametrize("way", WAYS)
def test_the_result_is_suspected_and_not_numpy(cli, way):
    statement, holder = WAYS[way]
    found, line = diagnose(cli, ARRAYS, statement)
    assert (found["cause"], found["holder"], found["line"]) == ("retained-arrays", holder, line)
    assert not found["confirmed"]


def test_a_result_that_was_completed_and_never_used_is_suspected_too(cli):
    found, line = diagnose(cli, "return bytearray(2_000_000)", "data = [load(i) for i in range(150)]", status=0)
    assert (found["cause"], found["holder"], found["line"]) == ("python-objects", "data", line)


def test_a_result_is_not_blamed_for_what_a_native_call_allocates(cli):
    found, _ = diagnose(cli, "return ctypes.CDLL(None).strdup(b'x' * 4_000_000)", WAYS["a list"][0])
    assert (found["cause"], found["holder"]) == (None, None)
    assert "If they are small, the library that makes them keeps the memory." in " ".join(found["evidence"])


def test_a_comprehension_that_ends_at_every_step_is_not_blamed(cli):
    load = "array = np.ones((250, 1000))\nctypes.pythonapi.Py_IncRef(ctypes.py_object(array))\nreturn array"
    found, _ = diagnose(cli, load, "for step in range(1000):\n    len([load(i) for i in range(2)])")
    assert "was building" not in " ".join(found["evidence"])


def test_the_result_of_a_librarys_own_loop_is_not_blamed(cli):
    statement = """
        import functools, sched
        jobs, leak = sched.scheduler(), functools.partial(ctypes.CDLL(None).strdup, b"x" * 1_000_000)
        for i in range(1000):
            jobs.enter(i * 0.02, 1, leak)
        history = jobs.run()
    """
    found, _ = diagnose(cli, "pass", textwrap.dedent(statement))
    assert found["holder"] is None
    assert "was building" not in " ".join(found["evidence"])
