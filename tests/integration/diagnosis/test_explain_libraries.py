"""--explain, where the growth is in a library, in another thread, spread out or native."""

import sys
import textwrap

import pytest

from leakrepro.units import MIB
from tests.support import old_python, unwrapped
from tests.support.explaining import INSTALLED, NATIVE, assert_blames, explain, install, script, shown


def assert_in_library(record):
    diagnosis = record["diagnosis"]
    assert (diagnosis["library"], diagnosis["library_version"]) == ("model-tracking", "1.2"), diagnosis
    assert diagnosis["library_file"].endswith("site-packages/tracking/__init__.py")
    assert diagnosis["library_code"].endswith("# inside")


def test_gives_the_librarys_line_release_and_class_and_where_its_object_was_made(cli):
    library = """
        class Run:
            def __init__(self):
                self.events, self.scratch = [], []
            def log(self, size):
                self.scratch.append(bytes(size))
                self._store(self.scratch.pop())
            def _store(self, event):
                length = len(event)
                self.events.append(event)  # inside
                return length
    """
    install(cli, library)
    source = script("run.log(65536)  # here", INSTALLED + "import tracking", "run = tracking.Run()  # made")
    record = explain(cli, source)
    assert_blames(record, "python-objects", "run.events")
    assert_in_library(record)
    diagnosis = record["diagnosis"]
    assert diagnosis["holder_class"] == "tracking.Run"
    assert record["command"]["source"].splitlines()[diagnosis["created_line"] - 1].endswith("# made")
    assert "reset or release the Run" in diagnosis["fix"]
    assert "model-tracking 1.2, tracking/__init__.py:9" in unwrapped(shown(cli, record))


@pytest.mark.parametrize(("steps", "kib"), [(100, 200), (100, 1000), (200, 40), (200, 200), (1000, 10)])
def test_a_librarys_holder_is_found_in_a_run_that_is_over_in_a_moment(cli, steps, kib):
    install(cli, "events = []\ndef log(size):\n    events.append(bytearray(size))\n")
    loop = f"import leakrepro, tracking\nfor _ in range({steps}):\n    tracking.log({kib} << 10)\n    leakrepro.step()"
    assert explain(cli, INSTALLED + loop)["diagnosis"]["holder"] == "tracking.events"


def test_the_probe_does_not_grow_with_the_entries_of_a_holder(cli):
    body = "cache[str(step % 250)] = {'a': [bytes(30_000)], 'b': [bytes(30_000)]}; time.sleep(0.004)"
    record = explain(cli, script(body, local="cache = {}", steps=600))
    sizes = list(filter(None, record["samples"]["layers"]["object_bytes"]))
    assert max(sizes) - sizes[0] < MIB


def test_a_library_that_only_makes_the_entries_is_not_named(cli):
    install(cli, "def make(size):\n    return bytes(size)\n")
    record = explain(
        cli, script("kept.append(tracking.make(65536))  # here", INSTALLED + "import tracking", "kept = []")
    )
    assert_blames(record, "python-objects", "kept")
    assert record["diagnosis"]["library_file"] is None
    assert "Empty `kept`" in record["diagnosis"]["fix"]


def test_native_growth_in_a_library_gets_its_line_among_temporaries(cli):
    library = """
        def fit():
            scratch = bytearray(300_000)
            libc.strdup(text)  # inside
            other = bytearray(90_000)
            return len(scratch + other)
    """
    install(cli, NATIVE + textwrap.dedent(library))
    record = explain(cli, script("tracking.fit()  # here", INSTALLED + "import tracking", steps=600))
    assert_blames(record, "native-memory", None)
    assert_in_library(record)


def test_native_growth_is_told_from_a_temporary_of_its_size_that_passes_between_lines(cli):
    body = """first, size = bytearray(200_000), 60_000 + step % 50 * 200
        second = bytearray(size)
        libc.strdup(text)  # here
        del first, second"""
    assert_blames(explain(cli, script(body, NATIVE, steps=600)), "native-memory", None)


@pytest.mark.parametrize("count", [5, 100])
def test_siblings_are_summed_under_one_path(cli, count):
    setup = f"""
        class Layer:
            def __init__(self):
                self.seen, self.weights = [], bytes(5000)
            def forward(self):
                self.seen.append(bytes({100_000 // count}))  # here
        layers = [Layer() for _ in range({count})]
    """
    record = explain(cli, script("for layer in layers: layer.forward()", setup))
    assert_blames(record, "python-objects", "layers[*].seen")
    assert record["diagnosis"]["confirmed"]


def test_objects_of_one_class_inside_each_other_are_not_a_chain(cli):
    setup = """
        class Pipeline:
            def __init__(self, *stages):
                self.stages, self.results = list(stages), []
        outer = Pipeline(Pipeline(Pipeline()))
    """
    record = explain(cli, script("outer.stages[0].stages[0].results.append(bytes(65536))  # here", setup))
    assert_blames(record, "python-objects", "outer.stages[0].stages[0].results")


FEEDER = """
    import threading, time
    def store(container, entry):
        time.sleep(0.003)
        getattr(container, "app" + "end")(entry)  # here
    def feed(container):
        while True:
            store(container, bytes(65536))
    def main():
        frames = []
        threading.Thread(target=feed, args=(frames,), daemon=True).start()
        for step in range(500):
            time.sleep(0.004)
            count = len(frames)
    main()
"""


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_a_line_in_another_thread_is_measured(cli, version):
    record = explain(cli, FEEDER, python=old_python(version) or pytest.skip(f"Python {version} is not installed"))
    assert_blames(record, "python-objects", "frames")
    assert "found in the source" not in " ".join(record["diagnosis"]["evidence"])


def test_before_python_3_12_another_thread_gets_only_the_line_that_allocates(cli):
    python = old_python("3.10") or pytest.skip("Python 3.10 is not installed")
    diagnosis = explain(cli, FEEDER, python=python)["diagnosis"]
    assert (diagnosis["holder"], diagnosis["confirmed"], diagnosis["line"]) == ("frames", True, None)
    assert FEEDER.splitlines()[diagnosis["allocated_line"]].strip() == "store(container, bytes(65536))"


def test_results_that_a_pool_queues_are_blamed_on_the_line_that_takes_them(cli):
    source = """
        import time
        from multiprocessing.pool import ThreadPool
        def load(index):
            time.sleep(0.002)
            return bytes(65536)
        with ThreadPool(1) as pool:
            for step, batch in enumerate(pool.imap(load, range(2000))):  # here
                time.sleep(0.008)
                if step == 300:
                    break
    """
    record = explain(cli, source)
    assert_blames(record, "python-objects", "pool._cache[0]._items")
    assert record["diagnosis"]["fix"].startswith("imap starts every task at once")


def test_a_heap_of_millions_of_objects_is_sampled(cli):
    setup = "data = [[[(k,) for k in range(170)] for j in range(170)] for i in range(170)]"
    record = explain(
        cli, script("kept.append(bytes(65536))  # here", setup, "kept = []", 3000), "--memory-limit", "2GiB"
    )
    assert_blames(record, "python-objects", "kept")


def test_what_became_garbage_after_the_loop_is_not_confirmed_as_garbage(cli):
    source = """
        import gc, time
        class Figure:
            def __init__(self):
                self.me, self.pixels = self, b"x" * 400_000
        figures = []
        for step in range(300):
            figures.append(Figure())  # here
            time.sleep(0.003)
        gc.disable()
        figures.clear()
    """
    plain = cli.json("watch", "--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source))
    assert (plain["verdict"]["label"], plain["diagnosis"]["confirmed"]) == ("leak", False)
    assert_blames(explain(cli, source), "python-objects", "figures")


@pytest.mark.framework
def test_a_cycle_through_an_autograd_hook_gives_its_tensors_and_line(cli):
    library = """
        import functools, torch
        class Strategy:
            def predict(self, weights):
                self.cache = weights * torch.ones(128, 128)  # inside
                hook = functools.partial(Strategy.clear, self)
                self.cache.grad_fn.register_hook(hook)
            def clear(self, *_):
                self.cache = None
    """
    install(cli, library)
    setup = INSTALLED + "import torch, tracking\nweights = torch.ones(1, requires_grad=True)"
    record = explain(
        cli, script("tracking.Strategy().predict(weights)  # here", setup, steps=3000), "--memory-limit", "2GiB"
    )
    assert_blames(record, "native-cycle", None)
    assert_in_library(record)
    evidence = " ".join(record["diagnosis"]["evidence"])
    assert "float32[128, 128]" in evidence
    assert "collector cannot see" in evidence


@pytest.mark.framework
def test_a_late_compilation_is_a_one_off_at_its_step(cli):
    setup = """
        import jax, jax.numpy as jnp
        weights = jnp.ones((64, 64))
        @jax.jit
        def evaluate(x):
            for _ in range(100):
                x = jnp.sin(x @ x) + jnp.sort(x)
            return x.sum()
    """
    source = script("if step == 199: float(evaluate(weights))  # here", setup, steps=400)
    record = cli.json("watch", "--memory-limit", "2GiB", "--", sys.executable, cli.write("train.py", source))
    assert record["verdict"]["label"] == "plateau"
    assert_blames(record, "recompilation", None)
    assert "one-off: 1 compilation at about step 200," in record["diagnosis"]["evidence"][0]
