"""Plain `watch` says where memory is allocated."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from leakrepro.units import MIB
from tests.support import ROOT, unwrapped

LOOP = """{setup}
import time
kept = []
for step in range({steps}):
{body}
    time.sleep(0.003)
"""
LEAKY = "import ctypes, sys\nleaky = ctypes.CDLL(sys.argv[1])"


def watch(cli, body, setup="", *arguments, steps=300, options=(), **keywords):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    path = cli.write("train.py", LOOP.format(setup=textwrap.dedent(setup), steps=steps, body=body))
    command = [*options, "--memory-limit", "1GiB", "--out", "r.json", "--", sys.executable, path, *arguments]
    return cli.json("watch", *command, **keywords)


def code_of(stack):
    return next((frame["code"] for frame in stack["frames"] if frame.get("owner") == "user"), "")


def assert_allocated_here(record, each_step):
    stack, diagnosis = record["allocations"][0], record["diagnosis"]
    assert record["verdict"]["label"] == "leak"
    assert code_of(stack).endswith("# here")
    assert record["command"]["source"].splitlines()[diagnosis["allocated_line"] - 1].endswith("# here")
    assert diagnosis["allocated_file"].endswith("train.py")
    first, last = record["verdict"]["growth_steps"]
    expected = each_step * (last - first)
    assert stack["growth_bytes"] == pytest.approx(expected, abs=0.25 * expected + 4 * stack["error_bytes"])
    return stack


def test_gives_the_users_line_the_librarys_and_the_stack_between(cli):
    library = "def load(size):\n    return _decode(size)\ndef _decode(size):\n    return bytes(size)\n"
    cli.write("site-packages/images/__init__.py", library)
    setup = "import os, sys\nsys.path.append(os.path.abspath('site-packages'))\nimport images"
    record = watch(cli, "image = images.load(100_000)  # here\nkept.append(image)", setup)
    stack = assert_allocated_here(record, 100_000)
    assert [frame["function"] for frame in stack["frames"]] == ["_decode", "load", "<module>"]
    assert record["diagnosis"]["line"] is None  # That takes a holder, which only --explain looks for.
    shown = unwrapped(cli.in_process("show", "r.json").stdout)
    assert "> images/__init__.py:2 in load > images/__init__.py:4: return bytes(size)" in shown


def test_a_small_leak_shows_beside_a_large_one_and_a_temporary_does_not(cli):
    body = """
        kept.append(b"x" * 400_000)  # here
        scratch = b"x" * (5_000_000 + step % 7 * 900_000)
        kept.append([float(n) for n in range(100)])  # small
    """
    record = watch(cli, body, steps=400)
    assert_allocated_here(record, 400_000)
    shown = cli.in_process("show", "r.json").stdout.partition("What grew")[2]
    assert ("# here" in shown, "# small" in shown, "scratch" in shown) == (True, True, False)


@pytest.mark.parametrize(
    "body",
    [
        "kept[:] = [b''.join([*kept, b'x' * 100_000])]  # here",
        "buffer.extend(piece)  # here",
        "kept.append(mmap.mmap(-1, 102_400, mmap.MAP_PRIVATE))  # here\nkept[-1].write(piece)",
    ],
    ids=["replaced by a longer one", "reallocated", "mapped"],
)
def test_growth_that_is_not_one_more_block_from_malloc(cli, body):
    setup = "import mmap\nbuffer, piece = bytearray(), b'x' * 100_000"
    assert_allocated_here(watch(cli, body, setup), 100_000)


def test_a_function_that_frees_its_leak_on_returning_still_shows_it(cli):
    source = """
        import leakrepro
        def main():
            kept = []
            for step in range(80):
                kept.append(b"x" * 1_000_000)  # here
                time.sleep(0.005)
                leakrepro.step()
        import time; time.sleep(0.1)
        main()
    """
    record = cli.json("watch", "--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source))
    assert_allocated_here(record, 1_000_000)


def test_native_growth_gets_the_function_that_keeps_and_not_the_one_that_frees(cli, leaky):
    stack = assert_allocated_here(watch(cli, "leaky.keep_among_temporaries(50_000)  # here", LEAKY, leaky), 50_000)
    if tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split("."))) < (2, 35):
        pytest.skip("native functions need glibc 2.35")
    assert [(frame["library"], frame["function"]) for frame in stack["native"][:2]] == [
        ("libleaky.so", "keep_block"),
        ("libleaky.so", "keep_among_temporaries"),
    ]


def test_a_native_thread_is_put_down_to_the_line_that_it_works_for(cli, leaky):
    beating = "\nimport threading, time\ndef beat():\n    while True: time.sleep(0.001); [0] * 10"
    setup = f"{LEAKY}{beating}\nthreading.Thread(target=beat, daemon=True).start()"
    body = "[str(n) for n in range(500)]\nleaky.keep_in_a_thread(200_000)  # here"
    assert assert_allocated_here(watch(cli, body, setup, leaky), 200_000)["in_native_thread"]


def test_a_private_allocator_gets_a_stack_by_what_is_resident(cli, leaky):
    assert (
        assert_allocated_here(watch(cli, "leaky.keep_in_pool(900_000)  # here", LEAKY, leaky), 900_000)["kind"]
        == "pool"
    )


@pytest.mark.parametrize(("options", "code"), [([], None), (["--explain"], "leaky.keep_in_pool(600_000)")])
def test_the_line_that_only_reserved_a_pool_is_not_blamed(cli, leaky, options, code):
    setup = f"{LEAKY}\nleaky.reserve_pool(800 << 20)"
    record = watch(cli, "leaky.keep_in_pool(600_000)", setup, leaky, options=options)
    stack, diagnosis = record["allocations"][0], record["diagnosis"]
    assert (stack["is_reserved_earlier"], diagnosis["allocated_line"], diagnosis["code"]) == (True, None, code)
    assert stack["peak_bytes"] == pytest.approx(300 * 600_000, rel=0.05)


def test_memory_that_was_never_written_to_is_no_part_of_the_peak(cli):
    setup = "import numpy as np\nreplay = np.zeros(800 << 20, 'u1')\nnp.ones(100 << 20, 'u1')  # brief"
    sizes = {code_of(stack): stack["peak_bytes"] for stack in watch(cli, "pass", setup, steps=50)["allocations"]}
    assert sizes["np.ones(100 << 20, 'u1')  # brief"] == pytest.approx(100 * MIB, rel=0.01)
    assert sum(sizes.values()) < 150 * MIB


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"])
def test_it_chains_to_a_preloaded_allocator_and_counts_each_block_once(cli, allocator):
    if subprocess.run(["true"], env={"LD_PRELOAD": allocator}, capture_output=True).stderr:
        pytest.skip(f"{allocator} is not installed")
    setup = "import ctypes\nnew = ctypes.CDLL(None)._Znwm\nnew.restype = ctypes.c_void_p"
    body = "kept.append(b'x' * 500_000)  # malloc\nctypes.memset(new(300_000), 1, 300_000)  # new"
    record = watch(cli, body, setup, options=["--env", f"LD_PRELOAD={allocator}"])
    sizes = {code_of(stack).rpartition(" ")[2]: stack["peak_bytes"] for stack in record["allocations"][:2]}
    assert sizes == pytest.approx({"malloc": 300 * 500_000, "new": 300 * 300_000}, rel=0.15)  # four standard errors
    assert sum(stack["peak_bytes"] for stack in record["allocations"]) < 300 * 900_000


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_has_its_own_stacks(cli, method):
    source = f"""
        import multiprocessing, time
        def serve(connection, kept=[]):
            while connection.recv():
                kept.append(b"x" * 300_000)  # here
                connection.send(None)
        if __name__ == "__main__":
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context({method!r}).Process(target=serve, args=[theirs], daemon=True).start()
            for step in range(400):
                ours.send(True), ours.recv(), time.sleep(0.005)
    """
    record = cli.json("watch", "--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source))
    assert_allocated_here(record, 300_000)


def test_a_job_that_is_killed_still_shows_what_filled_it(cli):
    source = """
        import os, signal, time
        time.sleep(0.3)
        small = b"x" * (20 << 20)
        rows = [str(n) * 20 for n in range(1_000_000)]  # here
        os.kill(os.getpid(), signal.SIGKILL)
    """
    command = ["--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source)]
    stacks = cli.json("watch", *command, status=128 + signal.SIGKILL)["allocations"]
    largest = max(stacks, key=lambda stack: stack["peak_bytes"])
    assert (code_of(largest).endswith("# here"), largest["peak_bytes"] > 120 * MIB) == (True, True)


def test_a_block_that_was_being_filled_at_the_limit_is_the_line_to_change(cli):
    source = """
        import time
        time.sleep(0.3)
        small = b"x" * (20 << 20)
        for step in range(3):
            table = b"x" * (3 << 30)
    """
    command = ["--memory-limit", "300MiB", "--out", "r.json", "--", sys.executable, cli.write("train.py", source)]
    assert cli.json("watch", *command, status=137)["diagnosis"]["allocated_line"] == 5
    assert "table = " in cli.in_process("show", "r.json").stdout.partition("What filled the memory")[2]


def test_endless_new_stacks_do_not_crowd_out_a_later_leak(cli):
    setup = """
        def left(number): return visit(number)
        def right(number): return visit(number)
        def visit(number): return (left, right)[number % 2](number // 2) if number else len(bytes(4 << 20))
        for number in range(40_000): visit(number)
    """
    assert_allocated_here(watch(cli, "kept.append(b'x' * 100_000)  # here", setup, steps=1500), 100_000)


def test_the_program_and_its_children_see_no_preload(cli):
    path = cli.write("train.py", "import os\nos.system('env; cat /proc/self/maps')")
    seen = cli("watch", "--", sys.executable, path).stdout
    assert all(word in seen for word in ("PATH=", "[stack]"))
    assert not any(word in seen for word in ("LD_PRELOAD", "native.abi3"))


def test_tracemalloc_works_beside_it(cli):
    setup = "import tracemalloc\ntracemalloc.start()\nx = [str(n) for n in range(9999)]"
    setup += "\nassert tracemalloc.get_traced_memory()[0] > 400_000\ntracemalloc.stop()"
    assert_allocated_here(watch(cli, "kept.append([float(n) for n in range(2000)])  # here", setup), 64_000)


def test_measure_gets_stacks_and_gives_pythons_allocator_back(cli):
    source = """
        import ctypes, time, leakrepro
        def allocator():
            fields = (ctypes.c_size_t * 5)()
            ctypes.pythonapi.PyMem_GetAllocator(2, fields)
            return list(fields)
        before, kept = allocator(), []
        for _ in range(2):
            with leakrepro.measure(explain=False) as run:
                for step in range(300):
                    kept.append([float(n) for n in range(2000)])
                    time.sleep(0.003)
            print(run.diagnosis.allocated_line, allocator() == before)
    """
    result = subprocess.run([sys.executable, cli.write("train.py", source)], capture_output=True, text=True)
    assert result.stdout == "10 True\n" * 2, result.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [("native.abi3.so", "without a C compiler"), ("layouts.py", "does not know this build of Python")],
)
def test_without_the_library_or_the_layout_it_still_finds_the_holder_and_says_what_is_missing(cli, change, words):
    shutil.copytree(ROOT / "leakrepro", cli.folder / "copy/leakrepro")
    shutil.copytree(ROOT / "scenarios", cli.folder / "copy/leakrepro/scenarios")
    path = cli.folder / "copy/leakrepro/probe/recorder" / change
    if change == "layouts.py":
        path.write_text(f"{path.read_text()}\n_LAYOUTS = {{name: _3_7 for name in _LAYOUTS}}\n")
    else:
        path.unlink()
    prelude = f"sys.path[0] = {str(cli.folder / 'copy')!r}"
    record = watch(cli, "kept.append(b'x' * 100_000)", options=["--explain"], prelude=prelude, steps=500)
    assert (record["verdict"]["label"], record["diagnosis"]["holder"]) == ("leak", "kept")
    assert record["diagnosis"]["allocated_line"] is None
    counted = sum(stack["peak_bytes"] for stack in record["allocations"])
    assert counted == pytest.approx(500 * 100_000 * (change == "layouts.py"), rel=0.1)
    assert words in unwrapped(cli.in_process("show", "r.json").stdout)
    assert words in unwrapped(cli("doctor", prelude=prelude).stdout)


def test_go_reads_the_exported_profile(cli):
    record = watch(cli, "kept.append(b'x' * 100_000)", options=["--export", "pprof:heap.pb.gz"])
    cli.in_process("show", "r.json", "--export", "pprof:again.pb.gz")
    cli.in_process("show", "r.json", "--export", "pprof:again.pb.gz")  # An earlier export is replaced.
    assert (cli.folder / "again.pb.gz").read_bytes() == (cli.folder / "heap.pb.gz").read_bytes()
    assert b"train.py" in gzip.decompress((cli.folder / "heap.pb.gz").read_bytes())
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    command = ["go", "tool", "pprof", "-top", "-lines", "-unit=B", "heap.pb.gz"]
    top = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True, check=True).stdout
    first = top.partition("cum%\n")[2].splitlines()[0].split()
    assert (first[0], first[-1].rpartition("/")[2]) == (f"{record['allocations'][0]['growth_bytes']}B", "train.py:4")
