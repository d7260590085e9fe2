"""What kind of growth it is: bounded, in another allocator, of threads, of shared memory, or of garbage."""

import ctypes.util
import sys

import numpy as np
import pytest

from leakrepro.units import KIB, MIB
from tests.support import unwrapped
from tests.support.explaining import INSTALLED, NATIVE, NATIVE_BODY, assert_blames, explain, install, script, shown


def watch(cli, source, *options, **keywords):
    path = cli.write("train.py", source)
    return cli.json("watch", "--memory-limit", "1GiB", *options, "--", sys.executable, path, **keywords)


ENTRY = "b'x' * (100_000 + step)"
BOUNDED = {
    "window": script(f"window.append({ENTRY})  # here", "import collections\nwindow = collections.deque(maxlen=5000)"),
    "load": script("load(step)  # here", f"import functools\nload = functools.lru_cache(5000)(lambda step: {ENTRY})"),
    "jobs.queue": script(f"jobs.put({ENTRY})  # here", "import queue\njobs = queue.Queue(5000)"),
    "rows": script("rows[step] = 1  # here", "import numpy\nrows = numpy.zeros((5000, 100_000), 'u1')"),
}


@pytest.mark.parametrize("holder", BOUNDED)
def test_a_buffer_that_is_filling_is_a_plateau_with_its_bound(cli, holder):
    record = explain(cli, BOUNDED[holder])
    assert_blames(record, "filling-buffer", holder)
    verdict = record["verdict"]
    assert (verdict["label"], verdict["limit_bytes"], verdict["steps_to_limit"]) == ("plateau", None, None)
    assert 5000 * 100_000 <= verdict["bound_bytes"] < 5000 * 100_000 + 80 * MIB


def test_an_array_that_is_filling_needs_no_explain(cli):
    verdict = watch(cli, BOUNDED["rows"].replace("range(300)", "range(700)"))["verdict"]
    assert verdict["label"] == "plateau"
    assert verdict["bound_bytes"] == pytest.approx(5000 * 100_000, rel=0.2)


def test_a_bound_above_the_limit_is_said_loudly_and_fails_the_gate(cli):
    cli.write("train.py", BOUNDED["window"].replace("5000", "50000"))
    result = cli("check", "--explain", "--memory-limit", "1GiB", "--", sys.executable, "train.py", status=1)
    assert "IT WILL RUN OUT OF MEMORY" in unwrapped(result.stdout + result.stderr)


@pytest.mark.parametrize(
    "source",
    [
        BOUNDED["window"].replace("# here", "; losses.append(bytes(8000))"),
        script(
            "for entry in window: entry.append(bytes(2000))",
            "import collections\nwindow = collections.deque([[] for _ in range(30)], 99)",
        ),
        BOUNDED["window"].replace("# here", "; losses.append(window[-1])"),
        script(
            f"window.append(b'x' * 400_000); {NATIVE_BODY}",
            f"{NATIVE}\nimport collections\nwindow = collections.deque(maxlen=999)",
        ),
    ],
    ids=["beside a small leak", "whose entries grow", "whose entries a list keeps too", "beside a native leak"],
)
def test_a_bound_does_not_excuse_a_leak(cli, source):
    verdict = explain(cli, source)["verdict"]
    assert (verdict["label"], verdict["bound_bytes"]) == ("leak", None)


def test_an_array_that_is_filling_is_not_blamed_for_a_leak_beside_it(cli):
    source = script(
        "rows[step] = 1\n        kept.append(bytes(20_000))  # here",
        "import numpy\nrows = numpy.zeros((900, 400_000), 'u1')",
        "kept = []",
    )
    record = explain(cli, source)
    assert (record["verdict"]["label"], record["verdict"]["bound_bytes"]) == ("leak", None)
    assert_blames(record, "python-objects", "kept")


def test_a_loop_that_frees_all_that_it_kept_in_its_last_pass_has_still_leaked(cli):
    source = """
        import time
        kept = []
        for step in range(400):
            kept.append(b"x" * 100_000)
            time.sleep(0.005)
            if step == 399:
                kept.clear()
                time.sleep(1)
    """
    assert watch(cli, source)["verdict"]["label"] == "leak"


def library(name):
    return ctypes.util.find_library(name) or pytest.skip(f"lib{name} is not installed")


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_reads_a_malloc_that_was_preloaded(cli, name):
    # jemalloc counts ten such blocks at a time, so a shorter run gives a rough rate.
    source = script("kept.append(bytes(8000))", "kept = []", steps=1200)
    record = watch(cli, source, "--env", f"LD_PRELOAD={library(name)}")
    assert (record["verdict"]["label"], record["verdict"]["layer"], record["warnings"]) == ("leak", "live", [])
    assert record["verdict"]["bytes_per_step"] == pytest.approx(8192, rel=0.15)


def test_a_leak_into_a_pool_that_was_reserved_up_front_is_a_leak(cli):
    setup = f"""
        import ctypes
        mimalloc = ctypes.CDLL({library("mimalloc")!r})
        mimalloc.mi_reserve_os_memory(ctypes.c_size_t(1 << 30), True, False)
        allocate = mimalloc.mi_malloc
        allocate.restype, allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    """
    record = explain(cli, script("ctypes.memset(allocate(200_000), 1, 200_000)  # here", setup, steps=600))
    assert record["verdict"]["label"] == "leak"
    assert np.ptp([size for size in record["samples"]["layers"]["mapped"][5:] if size]) < 20 * MIB
    assert_blames(record, "outside-malloc", None)


def test_arrows_own_allocator_is_read(cli):
    verdict = watch(cli, script("kept.append(pyarrow.allocate_buffer(50_000))", "import pyarrow\nkept = []"))["verdict"]
    assert (verdict["label"], verdict["layer"]) == ("leak", "live")
    assert verdict["bytes_per_step"] == pytest.approx(50_000, rel=0.1)


def test_small_objects_are_weighed_at_their_true_size(cli):
    verdict = watch(cli, script("kept.extend(i / 3 for i in range(4000))", "kept = []"))["verdict"]
    assert verdict["layer"] == "objects"
    assert verdict["bytes_per_step"] == pytest.approx(125 * KIB, rel=0.03)


def test_threads_that_pile_up_are_a_leak_with_the_line_that_starts_them(cli):
    library = """
        import threading
        class Writer:
            def __init__(self):
                threading.Thread(target=threading.Event().wait, daemon=True).start()
    """
    install(cli, library)
    record = watch(cli, script("if step % 3 == 0: tracking.Writer()  # here", INSTALLED + "import tracking"))
    assert record["verdict"]["threads"]["rate"] == pytest.approx(1 / 3, rel=0.15)
    assert_blames(record, "threads", None)
    assert (record["diagnosis"]["library"], record["diagnosis"]["library_line"]) == ("model-tracking", 4)
    assert "Threads" in shown(cli, record)


def test_shared_mappings_of_one_process_are_not_blamed_on_workers(cli):
    body = """block = mmap.mmap(-1, 1 << 20)
        block.write(b"x" * (1 << 20))
        time.sleep(0.008)
        kept.append(block)  # here"""
    record = explain(cli, script(body, "import mmap\nkept = []"))
    assert_blames(record, "shared-mappings", "kept")
    assert watch(cli, record["command"]["source"])["diagnosis"]["cause"] == "shared-mappings"


def test_steps_are_found_in_a_librarys_loop(cli):
    library = """
        import time
        def train(total):
            for step in range(total):
                time.sleep(0.008)
                {}
    """
    install(cli, NATIVE + "\n" + library.replace("\n        ", "\n").format(NATIVE_BODY))
    record = watch(cli, INSTALLED + "import tracking\ntracking.train(400)")
    assert (record["step_source"], record["step_site"]) == ("loop", "__init__.py:7")
    assert record["verdict"]["bytes_per_step"] == pytest.approx(65536, rel=0.1)


@pytest.mark.parametrize(("step", "label"), [("sum(map(len, rows))", "stable"), ("pass", "inconclusive")])
def test_what_a_library_loads_in_a_loop_is_explained_if_the_training_reads_it(cli, step, label):
    library = """
        import time
        def load(rows):
            for i in range(200):
                time.sleep(0.008)
                rows.append(b"x" * 200_000)
    """
    install(cli, library)
    record = watch(cli, script(step, INSTALLED + "import tracking\nrows = []\ntracking.load(rows)"))
    assert record["verdict"]["label"] == label


@pytest.mark.framework
def test_an_optimizer_for_each_parameter_makes_one_step(cli):
    source = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(25)])
        optimizers = {weight: torch.optim.SGD([weight]) for weight in model.parameters()}
        for parameter in model.parameters():
            parameter.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())
        for step in range(40):
            model(torch.randn(2, 4)).sum().backward()
    """
    record = watch(cli, source)
    assert (record["step_source"], record["steps"]) == ("optimizer", 40)


def test_a_generator_that_a_library_drives_does_not_take_the_place_of_the_whole_run(cli):
    library = """
        import time
        def save(frames, seconds):
            kept, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                kept.append(next(frames))
                time.sleep(0.03)
    """
    install(cli, library)
    source = "import time, tracking\ndef frames():\n    while True:\n        time.sleep(0.002)\n"
    source += "        yield b'x' * 500_000\ntracking.save(frames(), 6)"
    assert watch(cli, INSTALLED + source)["verdict"]["label"] == "leak"


@pytest.mark.parametrize(("kept", "label"), [(10_000, "stable"), (150_000, "leak")])
def test_a_librarys_small_cache_in_an_earlier_loop_does_not_decide(cli, kept, label):
    library = f"""
        import ctypes
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        def write():
            ctypes.memset(malloc({kept}), 1, {kept})
    """
    install(cli, library)
    prepare = "import tracking\nfor shard in range(200):\n    tracking.write()\n    time.sleep(0.004)"
    assert watch(cli, script("pass", INSTALLED + "import time\n" + prepare))["verdict"]["label"] == label
