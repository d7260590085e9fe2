"""--explain, on scripts and scenarios that need no framework unless they are marked."""

import subprocess
import sys
import textwrap

import pytest

from leakrepro.units import MIB
from tests.support import KEEPER, old_python, unwrapped
from tests.support.explaining import NATIVE, NATIVE_BODY, assert_blames, explain, script

HOLDERS = {
    "kept": script("kept.append(bytes(65536))  # here", local="kept = []"),
    "text": script("text += 'x' * 65536  # here", local="text = ''"),
    "head": script("head = (head, bytes(65536))  # here", local="head = None"),
    "Log.seen": script(
        "Log(step)",
        """
        class Log:
            seen = {}
            def __init__(self, step):
                Log.seen[step] = bytes(65536)  # here
        """,
    ),
    "mask.<cache>": script(
        "mask(step)  # here", "import functools\nmask = functools.lru_cache(None)(lambda step: bytes(65536))"
    ),
    "note.<closure>.notes": script(
        "note()",
        """
        def make():
            notes = []
            def note():
                notes.append(bytes(65536))  # here
            return note
        note = make()
        """,
    ),
    "history['outputs']": script(
        "history['steps'].append(step)\n        history['outputs'].append(bytes(65536))  # here",
        "history = {'steps': [], 'outputs': []}",
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_names_the_holder_and_the_line_that_adds_to_it(cli, holder):
    assert_blames(explain(cli, HOLDERS[holder]), "python-objects", holder)


def test_finds_a_holder_inside_a_library_and_the_users_line_above_it(cli):
    cli.write("site-packages/tracking.py", "_events = []\ndef log(size):\n    _events.append(bytes(size))\n")
    setup = "import sys\nsys.path.append('site-packages')\nsys.path[-1] = __import__('os').path.abspath(sys.path[-1])"
    source = script("log(65536)  # here", setup + "\nfrom tracking import log")
    assert_blames(explain(cli, source), "python-objects", "tracking._events")


def test_a_holder_that_shares_its_objects_is_not_confirmed(cli):
    body = "kept.append(bytes(65536))  # here\n        also.append(kept[-1])"
    record = explain(cli, script(body, "kept, also = [], []"))
    assert_blames(record, "python-objects", "kept")
    assert not record["diagnosis"]["confirmed"]
    assert "Something else keeps most of the same objects" in " ".join(record["diagnosis"]["evidence"])


def test_a_global_is_confirmed_by_its_retained_size(cli):
    record = explain(cli, script("kept.append(bytes(65536))  # here", "kept = []"))
    assert_blames(record, "python-objects", "kept")
    assert record["diagnosis"]["confirmed"]


def test_objects_of_unknown_size_are_named_if_they_are_made_where_the_memory_is_allocated(cli):
    source = script("streams.append(zlib.compressobj())  # here", "import zlib\nstreams = []")
    assert_blames(explain(cli, source), "python-objects", "streams")


def test_a_long_list_of_objects_that_refer_to_themselves_is_weighed_in_full(cli):
    setup = """
        class Part:
            def __init__(self, whole):
                self.whole = whole
        class Whole:
            def __init__(self):
                self.parts, self.data = [Part(self) for _ in range(4)], bytes(4096)
    """
    record = explain(cli, script("kept.extend([Whole() for _ in range(20)])  # here", setup, "kept = []"))
    assert_blames(record, "python-objects", "kept")
    holders = (holder for snapshot in record["inspection"]["looks"] for holder in snapshot.get("holders", []))
    last = [holder["after"] for holder in holders if holder["path"] == "kept"][-1]
    assert last["length"] > 1000
    assert 4096 < last["bytes"] / last["length"] < 1.5 * 4096


def test_a_chain_is_described_by_its_link(cli):
    setup = """
        class Node:
            def __init__(self, parent):
                self.parent, self.data = parent, bytes(65536)
    """
    diagnosis = explain(cli, script("node = Node(node)\n        node.notes = [[], []]", setup, "node = None"))[
        "diagnosis"
    ]
    assert (diagnosis["holder"], diagnosis["code"]) == ("node", "node = Node(node)")
    assert "`.parent`" in diagnosis["fix"]


def test_one_jump_is_blamed_on_what_jumped_and_not_on_the_losses(cli):
    source = script("if step == 150: state['moments'] = b'x' * (64 << 20)", local="state = {}", steps=400)
    record = explain(cli, source)
    assert (record["verdict"]["label"], record["diagnosis"]["holder"].partition("[")[0]) == ("plateau", "state")
    assert record["diagnosis"]["fix"].startswith("None is needed")


def test_a_coroutine_is_followed_while_it_awaits(cli):
    source = """
        import asyncio, time
        async def handle(pending):
            time.sleep(0.004)
            pending.append(bytes(65536))  # here
        async def main():
            pending = []
            for request in range(300):
                await asyncio.create_task(handle(pending))
        asyncio.run(main())
    """
    record = explain(cli, textwrap.dedent(source))
    assert (record["step_source"], record["steps"]) == ("loop", pytest.approx(300, abs=30))
    assert_blames(record, "python-objects", "pending")
    assert "`pending` in main()" in record["diagnosis"]["evidence"][0]


def test_work_in_another_thread_is_looked_at_while_the_main_one_waits(cli):
    source = script("kept.append(bytes(65536))  # here", "import threading", "kept = []", steps=600)
    source = source.replace("\nmain()", "\nworker = threading.Thread(target=main)\nworker.start()\nworker.join()")
    assert_blames(explain(cli, source), "python-objects", "kept")


def test_a_path_through_a_library_is_shortened_to_the_class_that_the_user_knows(cli):
    setup = """
        import queue
        class Model:
            def __init__(self):
                self.outputs = []
        trainer = queue.Queue()
        trainer._connector = [Model()]
    """
    source = script("trainer._connector[0].outputs.append(bytes(65536))  # here", setup)
    assert_blames(explain(cli, source), "python-objects", "trainer.<Model>.outputs")


def test_a_context_variable_is_followed_to_its_value(cli):
    source = script(
        "spans.set((*spans.get(()), bytes(65536)))  # here", "import contextvars\nspans = contextvars.ContextVar('')"
    )
    assert_blames(explain(cli, source), "python-objects", "spans.get()")


def test_objects_that_only_the_interpreter_keeps_are_not_called_native(cli):
    setup = """
        import atexit
        class Episode:
            def __init__(self):
                self.frames = bytes(65536)
                atexit.register(self.close)  # here
            def close(self):
                pass
    """
    assert_blames(explain(cli, script("Episode()", setup, steps=600)), "python-objects", None)


DATABASE = """
    import sqlite3
    rows = sqlite3.connect(":memory:")
    rows.execute("create table t (x)")
    blob = bytes(65536)
"""


def test_one_object_that_grows_inside_is_named_by_the_call_that_allocates(cli):
    diagnosis = explain(cli, script("rows.execute('insert into t values (?)', (blob,))", DATABASE))["diagnosis"]
    assert (diagnosis["cause"], diagnosis["holder"]) == ("native-memory", "rows"), diagnosis
    assert diagnosis["fix"].startswith("If `rows` keeps it")
    assert "newest release" in diagnosis["fix"]


def test_one_that_was_filled_before_the_growth_is_not(cli):
    setup = textwrap.dedent(DATABASE) + "rows.executemany('insert into t values (?)', [(blob,)] * 900)\n" + NATIVE
    record = explain(cli, script(NATIVE_BODY, setup))
    assert any("rows" in snapshot.get("extensions", {}) for snapshot in record["inspection"]["looks"])
    assert (record["diagnosis"]["cause"], record["diagnosis"]["holder"]) == ("native-memory", None)


def test_a_harmless_list_beside_a_native_leak_is_not_blamed(cli):
    record = explain(cli, script(NATIVE_BODY, NATIVE))
    assert_blames(record, "native-memory", None)
    assert not record["diagnosis"]["confirmed"]
    assert "your variables or any library's reach" in " ".join(record["diagnosis"]["ruled_out"])


def test_a_buffer_that_filled_early_is_not_blamed_for_later_growth(cli):
    body = f"window.append(bytes(65536))\n        {NATIVE_BODY}"
    record = explain(cli, script(body, f"{NATIVE}\nimport collections\nwindow = collections.deque(maxlen=60)"))
    assert record["verdict"]["label"] == "leak"
    assert record["diagnosis"]["holder"] is None


def test_garbage_is_found_without_collecting_it(cli):
    setup = """
        import gc
        gc.disable()
        class Batch:
            def __init__(self):
                self.data = bytes(65536)
                self.me = self  # here
    """
    record = explain(cli, script("Batch()", setup))
    assert_blames(record, "garbage-cycles", "Batch.me")
    assert record["verdict"]["bytes_per_step"] == pytest.approx(65536, rel=0.1)


def test_a_search_for_garbage_leaves_nothing_of_the_programs_in_a_cycle():
    program = """
import gc, itertools, weakref
from leakrepro.probe.program import roots
from leakrepro.probe.heap.census import Census
from leakrepro.probe.heap.garbage import Unreached
from leakrepro.probe.heap.iterators import unnamed_iterators
class Batch: pass
def main():
    gc.disable()
    batch = Batch()
    Unreached().sort(Census(bool, list(roots.modules()), False))
    for _ in itertools.cycle([1]):
        assert "<cycle>" in unnamed_iterators(())
        break
    return weakref.ref(batch)
assert main()() is None
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_answers_at_the_memory_limit_with_no_step_marked(cli):
    source = "import time\nkept = []\nwhile True:\n    time.sleep(0.01)\n    kept.append(b'x' * (1 << 20))  # here\n"
    record = explain(cli, source + "    done = len(kept)\n", "--memory-limit", "200MiB", status=137)
    assert record["outcome"] == "out-of-memory"
    assert_blames(record, "python-objects", "kept")


def test_runs_none_of_the_scripts_code_and_keeps_none_of_its_objects(cli):
    setup = """
        import os, weakref
        def touched(*_):
            os._exit(9)
        class Meta(type):
            __getattr__ = __hash__ = __eq__ = touched
        class Touchy(list, metaclass=Meta):
            __len__ = __iter__ = __repr__ = __getattr__ = __sizeof__ = __getitem__ = __bool__ = __eq__ = touched
            __class__ = __dict__ = size = property(touched)
        class Batch:
            pass
        kept = Touchy()
    """
    body = """batch = Batch()
        gone = weakref.ref(batch)
        time.sleep(0.001)
        del batch
        assert gone() is None
        kept.append(Touchy([bytes(65536)]))  # here"""
    assert_blames(explain(cli, script(body, setup)), "python-objects", "kept")


def test_a_healthy_script_stays_stable_and_gets_no_diagnosis(cli):
    record = explain(cli, script("bytes(65536)"))
    assert record["verdict"]["label"] == "stable"
    assert record["inspection"]["looks"]
    assert record["diagnosis"]["cause"] is None


def test_a_plain_run_does_not_load_the_deep_look(cli):
    path = cli.write("train.py", "import sys\nsys.exit(any('probe.heap' in name for name in sys.modules))")
    assert cli.json("watch", "--", sys.executable, path)["inspection"] is None


@pytest.mark.parametrize("options", [[], ["--rerun"]])
def test_native_growth_gets_its_function_from_one_run(cli, options):
    record = explain(cli, script(NATIVE_BODY, f"{NATIVE}\nopen('runs', 'a').write('x')", steps=600), *options)
    assert (cli.folder / "runs").read_text() == "x"
    assert_blames(record, "native-memory", None)
    assert "strdup" in record["allocations"][0]["native"][0]["function"]


def test_explains_a_scenario_without_changing_its_curve(cli):
    path = cli.write("keeper.py", KEEPER)
    plain = cli.json("run", path, "--steps", 200)
    deep = cli.json("run", path, "--steps", 200, "--explain")
    assert deep["verdict"]["bytes_per_step"] == pytest.approx(plain["verdict"]["bytes_per_step"], rel=0.01)
    assert deep["peak_bytes"] - plain["peak_bytes"] < 8 * MIB
    shown = unwrapped(cli("run", path, "--steps", 200, "--explain").stdout)
    assert "Python objects (confirmed). `kept` in run() accounts for about all" in shown
    assert 'kept.append(b"x" * (kib << 10))' in shown


@pytest.mark.parametrize("version", ["3.7", "3.13"])
def test_works_on_other_pythons(cli, version):
    python = old_python(version)
    if python is None:
        pytest.skip(f"Python {version} is not installed")
    source = HOLDERS["kept"].replace("import leakrepro", "").replace("leakrepro.step()", "time.sleep(0.003)")
    assert_blames(explain(cli, source, python=python), "python-objects", "kept")


@pytest.mark.framework
@pytest.mark.parametrize(
    ("cause", "holder", "body"),
    [
        ("retained-graph", "total", "total = total + (torch.randn(128, 128) @ weights).tanh().sum()  # here"),
        ("pinned-views", "rows", "rows.append(torch.randn(128, 128)[0])  # here"),
    ],
)
def test_tells_kinds_of_tensor_apart(cli, cause, holder, body):
    setup = "import torch\ntorch.set_num_threads(1)\nweights = torch.eye(128, requires_grad=True)"
    assert_blames(explain(cli, script(body, setup, "total, rows = 0, []"), "--memory-limit", "2GiB"), cause, holder)


@pytest.mark.framework
def test_names_the_argument_that_makes_jax_compile_again(cli):
    setup = "import jax, numpy\n@jax.jit\ndef update(rate, batch):\n    return rate * batch.sum()"
    source = script("update(0.1, numpy.ones(step + 1))  # here", setup, steps=40)
    record = explain(cli, source, "--memory-limit", "2GiB")
    assert_blames(record, "recompilation", "the compiled versions of update")
    changing = [line for line in record["diagnosis"]["evidence"] if "changes" in line]
    assert len(changing) == 1
    assert "`batch`" in changing[0]


def test_survives_a_trace_that_runs_into_a_slow_import(cli):
    """Requests for the main thread then keep coming, and one that met another while tracing hung Python 3.11."""
    cli.write("slow.py", "import time\ndef spin(): pass\nend = time.time() + 3\nwhile time.time() < end: spin()\n")
    source = (
        "import time\nkept = []\nfor _ in range(50):\n    time.sleep(0.01)\n    kept.append(bytes(65536))\nimport slow"
    )
    assert explain(cli, source, "--timeout", "120")["outcome"] == "completed"


@pytest.mark.framework
def test_torch_compile_does_not_see_the_probe(cli):
    setup = """
        import torch
        @torch.compiler.disable
        def wait():
            time.sleep(0.005)
        @torch.compile(backend="eager")
        def forward(x):
            wait()
            return x * 2
        kept = []
    """
    source = script("kept.append(forward(torch.ones(128, 128)))  # here", setup).replace("leakrepro.step()", "")
    source += "assert torch._dynamo.utils.counters['frames']['total'] <= 3\n"
    assert_blames(explain(cli, source, "--memory-limit", "2GiB"), "retained-arrays", "kept")


def test_a_trace_may_end_inside_a_collection(cli):
    """JAX has a callback like this one. Python is then about to call the trace function, and holds no reference."""
    source = """
        import ast, copy, gc, sys, time
        tree, is_traced = ast.parse("x = [1, 2, (3, f(4))]"), getattr(sys, "get" + "trace")
        gc.callbacks.append(lambda *_: is_traced() and time.sleep(0.002))
        gc.set_threshold(5)
        kept, until = [], time.monotonic() + 4
        while time.monotonic() < until:
            kept.append(copy.deepcopy(tree))
            kept.append(bytearray(50_000))
            time.sleep(0.002)
    """
    cli.write("train.py", source)
    record = cli.json("watch", "--explain", "--memory-limit", "2GiB", "--", sys.executable, "train.py")
    assert (record["outcome"], record["warnings"]) == ("completed", [])
    assert record["inspection"]["traces"]
