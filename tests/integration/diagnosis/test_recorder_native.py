"""The recorder as native code: under sanitizers, on every Python, and against memray's exact totals."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from leakrepro.units import MIB
from tests.support import PROGRAMS, ROOT, old_python

SOURCES = sorted((ROOT / "recorder").glob("*.c"))
VERSIONS = ["3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"]
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


def build_recorder(path, sanitizer):
    flags = [
        "-std=gnu11",
        "-O1",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-fsanitize={sanitizer}",
        "-fno-sanitize-recover",
    ]
    subprocess.run(["gcc", *flags, "-fPIC", "-shared", "-Wl,-z,now", *SOURCES, "-lm", "-o", path], check=True)
    return flags


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_threads_forks_and_signals_under_a_sanitizer(tmp_path, sanitizer):
    library, program = tmp_path / "librecorder.so", tmp_path / "stress"
    flags = build_recorder(library, sanitizer)
    subprocess.run(["gcc", *flags, PROGRAMS / "native/stress.c", "-pthread", "-ldl", "-o", program], check=True)
    # The thread sanitizer cannot place its shadow memory where addresses are very random.
    command = ["setarch", "--addr-no-randomize", program, library]
    if subprocess.run([*command[:2], "true"], capture_output=True).returncode:
        command = [program, library]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if "unexpected memory mapping" in result.stderr:
        pytest.skip("the thread sanitizer does not run on this kernel")
    assert (result.returncode, result.stderr) == (0, "")
    busiest, resident, exact, is_on = map(int, result.stdout.split())
    assert (busiest > MIB, is_on) == (True, 1)
    assert abs(resident) < MIB // 4  # The C library keeps a few blocks for its threads.
    assert exact < 4096


FRAMES_COME_AND_GO = """
    import asyncio, ctypes, gc, sys, threading
    sys.path.insert(0, sys.argv[1])
    from leakrepro.probe import recorder
    recorder.LIBRARY = sys.argv[2]
    recorder._start()
    leaky = ctypes.CDLL(sys.argv[3])
    class Finalized:
        def __del__(self):
            bytes(40_000)
    def numbers(depth):
        held = Finalized()
        yield from numbers(depth - 1) if depth else [bytes(40_000)]
    async def task():
        await asyncio.sleep(0)
        return list(numbers(20))
    def work():
        for step in range(150):
            exec(compile("\\n" * step + "def f(): return bytes(40_000)\\nf()", f"made-{step}.py", "exec"), {})
            asyncio.run(task())
            leaky.keep_in_a_thread(40_000)
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(recorder._has_stacks, recorder._native.recorder_exact_bytes() >= 450 * 40_000)
    recorder._stop()
"""


def test_reading_frames_under_the_address_sanitizer(cli, leaky):
    """With PYTHONMALLOC=malloc, the sanitizer sees a read of any frame, code object or name that has been freed."""
    library = cli.folder / "sanitized.so"
    build_recorder(library, "address")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    command = [sys.executable, cli.write("frames.py", FRAMES_COME_AND_GO), ROOT, library, leaky]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("True True\n", "")


# Each shape of code allocates a block of its own size, and notes the stack that Python itself gives at that moment.
SHAPES = """
    import asyncio, json, random, sys, threading, time, traceback
    kept, stacks = [], []
    def take():
        frames = traceback.extract_stack(); kept.append(b"x" * ((5 + len(kept)) << 20))
        stacks.append([[f.filename, f.lineno, f.name] for f in reversed(frames)])
    class Made:
        def __init__(self):
            take()
    def generator():
        yield take()
    async def coroutine():
        await asyncio.sleep(0)
        take()
    def größe_模型_𠀀():
        [take()
         for _ in range(1)]
    Made()
    next(generator())
    asyncio.run(coroutine())
    größe_模型_𠀀()
    thread = threading.Thread(target=take); thread.start(); thread.join()
    random.seed(0)
    for number in range(8):
        filler = ["", "x = 1", "x = [" + "len(kept), " * random.randrange(200) + "]", "# note"]
        lines = random.choices(filler, k=random.randrange(400)) + [""] * random.choice([0, 130, 3000])
        in_finally = "for _ in [0]:\\n try: pass\\n finally: take()"
        call = random.choice(["take()", "max(1,\\n\\n take() or 0,\\n 2)", in_finally])
        exec(compile("\\n".join([*lines, call, "x = 2"]), "généré-模型-%d.py" % number, "exec"))
    json.dump(stacks, open("stacks.json", "w"))
    time.sleep(0.2)
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_those_that_python_gives(cli, version):
    python = old_python(version) or pytest.skip(f"Python {version} is not installed")
    record = cli.json("watch", "--memory-limit", "1GiB", "--", python, cli.write("shapes.py", SHAPES))
    assert record["recorder_problem"] is None
    recorded = {
        stack["peak_bytes"] // MIB: [[frame["file"], frame["line"], frame["function"]] for frame in stack["frames"]]
        for stack in record["allocations"]
    }
    expected = json.loads((cli.folder / "stacks.json").read_text())
    assert [recorded.get(5 + index) for index in range(len(expected))] == expected


MIXED = """
    import ctypes, random, time
    libc, kept = ctypes.CDLL(None), []
    random.seed(0)
    for step in range(100):
        kept.append([(step * 1000 + n, float(n)) for n in range(1000)])
        kept.append([bytes(random.randrange(600, 9000)) for _ in range(30)])
        kept.append(bytearray(random.randrange(40_000, 400_000)))
        kept.append({str(n) * 9: n for n in range(300)})
        [bytes(random.randrange(100_000)) for _ in range(5)]
        time.sleep(0.002)
"""


def test_totals_agree_with_memray_within_the_stated_error(cli):
    memray = pytest.importorskip("memray", reason="memray is not installed")
    script, capture = cli.write("mixed.py", MIXED), cli.folder / "memray.bin"
    command = [sys.executable, "-m", "memray", "run", "--quiet", "--output", capture, script]
    subprocess.run(command, env=os.environ | {"PYTHONMALLOC": "malloc"}, check=True)
    exact = Counter()
    for allocation in memray.FileReader(capture).get_high_watermark_allocation_records(merge_threads=True):
        exact[next((line for _, file, line in allocation.stack_trace() if file == str(script)), None)] += (
            allocation.size
        )

    sampled, variances = Counter(), Counter()
    for stack in cli.json("watch", "--memory-limit", "1GiB", "--", sys.executable, script)["allocations"]:
        line = next((frame["line"] for frame in stack["frames"] if frame["file"] == str(script)), None)
        sampled[line] += stack["peak_bytes"]
        variances[line] += stack["peak_bytes"] * stack["dispersion"]
    for line in (5, 6, 7, 8):
        error = variances[line] ** 0.5
        assert error < exact[line] / 4
        # One block of line 7 may come after either tool's peak.
        assert sampled[line] == pytest.approx(exact[line], abs=4.5 * error + 400_000 * (line == 7)), line
