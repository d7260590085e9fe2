"""A watched program has the same output, files and exit status as it has alone."""

import json
import subprocess
import sys

import pytest

from tests.support import old_python
from tests.support.differential import MODES, PROGRAMS, probe_faults, run
from tests.support.watching import LEAKS, assert_leaks, watch

# These meet the parts of the interpreter that differ most from one release to the next.
ON_EVERY_PYTHON = ("interpreter_state", "profilers", "workers")
CASES = [(program, None) for program in PROGRAMS] + [(p, v) for v in ("3.10", "3.13") for p in ON_EVERY_PYTHON]
CASES += [("due_collection", "3.12"), ("due_collection", "3.14"), ("deep_recursion", "3.12")]
CASES += [("almost_due_collection", "3.7"), ("tuned_collector", "3.7"), ("tuned_collector", "3.14")]
CASES += [("iterators", version) for version in ("3.7", "3.12", "3.14")]


@pytest.mark.parametrize(("program", "version"), CASES)
def test_behaves_as_it_does_alone(program, version):
    python = old_python(version) or pytest.skip(f"Python {version} is not installed") if version else sys.executable
    alone, _ = run(program, python, "alone", seed=1)
    assert alone.output or alone.files
    for mode in MODES:
        watched, measurement = run(program, python, mode, seed=1)
        assert (watched, probe_faults(measurement)) == (alone, []), mode


def test_a_free_threaded_python_keeps_what_is_written_to_unclosed_files(cli):
    python = old_python("3.14t") or pytest.skip("a free-threaded Python 3.14 is not installed")
    source = """
        class Saver:
            __slots__ = ()
            def __del__(self):
                log.write("x")
        log = open("log.txt", "w")
        # Objects of many sizes lie all over the heap, so some come after the file.
        savers = [type("Sized", (Saver,), {"__slots__": [f"s{i}" for i in range(size)]})() for size in range(200)]
    """
    result = cli("watch", "--memory-limit", "1GiB", "--", python, cli.write("train.py", source))
    assert (cli.folder / "log.txt").read_text() == "x" * 200
    assert "Exception ignored" not in result.stderr


def test_the_standard_profiler_leaves_a_functions_variables_bound(cli):
    source = """
        import time
        def loss(step):
            return step / 2
        def train():
            total, end = 0.0, time.time() + 0.7
            for step in range(10**9):
                total += loss(step)
                if time.time() > end:
                    return print("done")
        train()
    """
    command = [sys.executable, "-m", "profile", "-o", "/dev/null", cli.write("train.py", source)]
    assert cli("watch", "--explain", "--memory-limit", "1GiB", "--", *command).stdout == "done\n"


def test_with_no_stack_left_it_still_names_the_holder_and_says_what_it_left_out(cli):
    source = """
        import time
        kept = []
        def deep(levels):
            if levels:
                return deep(levels - 1)
            for step in range(200):
                kept.append(bytearray(100_000))
                time.sleep(0.005)
        deep(995)
    """
    record = watch(cli, sys.executable, cli.write("train.py", source), options=["--explain"])
    assert (record["diagnosis"]["holder"], record["diagnosis"]["line"]) == ("kept", 7)
    assert "recursion limit" in record["warnings"][0]


def test_without_the_gil_no_other_threads_frames_are_read(cli):
    cli.write("train.py", "import sys\nsys._is_gil_enabled = lambda: False\nif True:" + LEAKS)
    record = watch(cli, sys.executable, "train.py")
    assert record["step_source"] == "time"
    assert "leakrepro.step()" in record["warnings"][0]


@pytest.mark.parametrize(
    "line",
    [
        "not JSON at all",
        json.dumps({"event": "from-a-later-release", "pid": 1, "time": 1}),
        json.dumps({"event": "failed", "pid": 1, "time": 1, "types": []}),
        json.dumps(
            {"event": "step", "pid": 1, "time": 1, "counts": {"marked": -5}, "seconds": None, "layers": {"live": -1}}
            | {"counters": {}, "subjects": {}}
        ),
    ],
)
def test_a_malformed_event_is_a_warning(cli, line):
    send = f"""
    import json, os
    with open(json.load(open(os.environ["LEAKREPRO_WATCH"]))["channel"], "w") as channel:
        print({line!r}, file=channel)"""
    cli.write("train.py", send + LEAKS.replace("0.01", "0.004"))
    record = watch(cli, sys.executable, "train.py")
    assert_leaks(record)
    assert ["was not understood" in warning for warning in record["warnings"]] == [True]


def test_two_holds_at_once_do_not_hang_a_traced_thread(cli):
    source = """
        import sys, threading, time
        from leakrepro.probe.interpreter import pending_calls
        def probe():
            first = pending_calls.Hold(60)
            first.request()
            while not first.is_waiting:
                time.sleep(0.001)
            pending_calls.Hold(0.01).request()
            pending_calls.call_in_main_thread(lambda: done.append(print("called")))
            first.release(lambda: sys.settrace(lambda *_: None), lambda: None)  # the second stands for a finalizer
        done = []
        threading.Thread(target=probe).start()
        while not done:
            time.sleep(0.01)
    """
    command = [sys.executable, cli.write("holds.py", source)]
    assert subprocess.run(command, capture_output=True, timeout=100).stdout == b"called\n"


def test_a_step_leaves_no_generator_unfinished(cli):
    """Python discards what is raised while it closes one, and with a tracer a signal's handler can run there."""
    source = """
        import sys, time
        import leakrepro
        kept, closed = [], set()
        def trace(frame, event, argument):
            if event == "exception" and argument[0] is GeneratorExit:
                closed.add(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            return trace
        sys.settrace(trace)
        for step in range(200):
            kept.append(bytearray(300_000))
            time.sleep(0.005)
            leakrepro.step()
        sys.settrace(None)
        open("closed.txt", "w").write(" ".join(sorted(closed)))
    """
    cli.json("watch", "--explain", "--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source))
    assert (cli.folder / "closed.txt").read_text() == ""


def test_a_fast_loop_gets_its_readings_while_the_probes_thread_is_held_up(cli):
    source = """
        import gc, time
        import leakrepro
        (session,) = [thing for thing in gc.get_objects() if type(thing).__name__ == "Session"]
        kept, held_up = [], []
        def stall():  # It stands for a wait for a processor.
            held_up.append(True)
            time.sleep(0.1)
            return 60
        session._polls[0] = stall
        while not held_up:
            time.sleep(0.001)
        for step in range(200):
            kept.append(bytearray(100_000))
            leakrepro.step()
    """
    assert watch(cli, sys.executable, cli.write("train.py", source))["verdict"]["label"] == "leak"


def test_a_lock_that_a_signal_left_taken_does_not_stop_the_program_from_ending(cli):
    source = """
        import gc, time
        time.sleep(0.3)
        (session,) = [thing for thing in gc.get_objects() if type(thing).__name__ == "Session"]
        session.lock.acquire()
    """
    options = "--explain", "--timeout", "60", "--memory-limit", "1GiB"
    assert cli.json("watch", *options, "--", sys.executable, cli.write("train.py", source))["outcome"] == "completed"
