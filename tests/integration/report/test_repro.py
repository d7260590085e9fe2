"""repro.py, run where there is no leakrepro."""

import re
import subprocess
import sys
import textwrap

import pytest

from leakrepro.record.model import ScenarioRun
from leakrepro.report import build_attachment
from leakrepro.units import KIB, MIB
from leakrepro.views.content.run import run_result
from tests.support import KEEPER, ROOT, old_python, record_of

WITHOUT_PACKAGES = [sys.executable, "-I", "-S"]


def report_on(cli, source, *arguments):
    script = cli.write("work/workload.py", source)
    record = cli.json("run", script, "--memory-limit=512MiB", *arguments)
    script.write_text("raise SystemExit('this is not what was measured')")
    cli.in_process("report", "--out=out")
    return record


def run_repro(folder, python=WITHOUT_PACKAGES, status=0):
    done = subprocess.run([*python, "repro.py"], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def rate_in(output):
    return float(re.search(r"^Growth .* or (\S+) KiB a", output, re.MULTILINE)[1]) * KIB


@pytest.mark.parametrize("version", ["this", "3.7"])
def test_it_shows_the_same_growth_without_leakrepro(cli, version):
    python = sys.executable if version == "this" else old_python(version)
    if python is None:
        pytest.skip("there is no Python 3.7 here")
    python = [python, "-I", "-S"]
    assert subprocess.run([*python, "-c", "import leakrepro"], capture_output=True).returncode == 1
    record = report_on(cli, KEEPER, "--kib=100", "--steps=120")

    output = run_repro(cli.folder / "out", python)
    assert rate_in(output) == pytest.approx(record["verdict"]["bytes_per_step"], rel=0.02)
    assert rate_in(output) == pytest.approx(100 * KIB, rel=0.02)
    assert re.search(r"^step +120 +resident", output, re.MULTILINE)


@pytest.mark.framework
def test_it_shows_a_real_frameworks_leak(cli):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    source = """
        import torch
        def run(probe):
            model, total = torch.nn.Linear(256, 256), 0
            for _ in probe.steps():
                total += model(torch.randn(64, 256)).tanh().sum()
    """
    record = report_on(cli, source, "--memory-limit=2GiB")
    assert record["verdict"]["label"] == "leak"
    output = run_repro(cli.folder / "out", [sys.executable, "-I"])
    assert rate_in(output) == pytest.approx(record["verdict"]["bytes_per_step"], rel=0.05)
    assert (
        f"torch=={record['packages']['torch'].partition('+')[0]}\n" in (cli.folder / "out/requirements.txt").read_text()
    )


def test_it_keeps_the_runs_settings_and_all_of_the_probe(cli):
    source = '''
        #!/usr/bin/env python
        """A docstring."""
        from __future__ import annotations
        import os, random as time

        def run(probe, *, note: str = "", keep_all: bool = False):
            probe.reference("table", 1)
            with probe.phase("start") as notes:
                notes["a"] = 1
            print("saw", __doc__, repr(note), keep_all, probe.seed, probe.threads, probe.device, time.random())
            print("at start-up", b"MALLOC_ARENA_MAX=2" in open("/proc/self/environ", "rb").read())
            while True:
                probe.counter("n", 1)
                probe.step()

        if __name__ == "__main__":
            raise SystemExit("the scenario's own way to start")
    '''
    settings = ["--note='\"\n{{x}}", "--keep-all", "--seed=7", "--steps=30", "--env=MALLOC_ARENA_MAX=2"]
    record = report_on(cli, source, *settings)
    output = run_repro(cli.folder / "out")
    assert "at start-up True" in record["log_tail"]
    assert output.startswith(record["log_tail"])
    assert abs(rate_in(output)) < KIB


def test_it_stops_at_the_runs_memory_limit(cli):
    source = """
        import time
        def run(probe):
            kept = []
            for _ in probe.steps():
                kept.append(b"x" * (2 << 20))
                time.sleep(0.01)
    """
    assert report_on(cli, source, "--memory-limit=80MiB", "--steps=200")["outcome"] == "out-of-memory"
    assert "stopped at the reported run's limit of 80 MiB" in run_repro(cli.folder / "out", status=1)


def test_it_shows_growth_in_a_worker_process(tmp_path):
    source = """
        import multiprocessing
        def work(pipe, kept=[]):
            while True:
                kept.append(b"x" * pipe.recv())
                pipe.send(None)
        def run(probe):
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("spawn").Process(target=work, args=(theirs,), daemon=True).start()
            for _ in probe.steps():
                ours.send(1 << 20)
                ours.recv()
    """
    record = record_of(ScenarioRun(name="workers", source=textwrap.dedent(source)), live=[MIB] * 40)
    record.verdict.layer = "tree"
    (tmp_path / "repro.py").write_bytes(build_attachment(run_result(record)).files["repro.py"])
    assert rate_in(run_repro(tmp_path)) == pytest.approx(MIB, rel=0.05)


def test_it_reads_the_gpus_allocator(tmp_path):
    """The allocator is a stand-in, so that this needs no GPU."""
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    used = 0\n    memory_allocated = memory_reserved = lambda: cuda.used\nmanual_seed = int\n"
    )
    source = "import torch\ndef run(probe):\n    for _ in probe.steps():\n        torch.cuda.used += 3 << 20\n"
    record = record_of(ScenarioRun(name="a", source=source), live=[MIB] * 20, versions={"torch": "2.0"})
    record.settings.device, record.verdict.layer = "gpu", "gpu_allocated"
    (tmp_path / "repro.py").write_bytes(build_attachment(run_result(record)).files["repro.py"])
    assert rate_in(run_repro(tmp_path, [sys.executable, "-S"])) == 3 * MIB


def test_a_watched_script_runs_as_main_with_its_arguments(cli):
    source = """
        import sys, time
        import leakrepro
        if __name__ == "__main__":
            kept = []
            for _ in range(150):
                kept.append(b"x" * (int(sys.argv[2]) << 10))
                time.sleep(0.01)
                leakrepro.step()
            print(len(kept), sys.argv[1:])
    """
    script = cli.write("train.py", source)
    command = [sys.executable, script, "--kib", "512", "--token", "opensesame"]
    cli("watch", "--memory-limit=512MiB", f"--env=PYTHONPATH={ROOT}", "--", *command)
    cli.in_process("report", "--out=out")
    output = run_repro(cli.folder / "out")
    assert "150 ['--kib', '512', '--token', 'REDACTED']" in output
    assert rate_in(output) == pytest.approx(512 * KIB, rel=0.02)


LIBRARY = "kept = []\ndef work():\n    kept.append(b'x' * 200_000)\n"
USES_LIBRARY = """
    import time
    import library
    table = b"x" * (30 << 20)
    for step in range(200):
        library.work()
        time.sleep(0.005)
"""


def test_the_scripts_tell_a_librarys_leak_from_its_fix(cli, monkeypatch):
    library = cli.write("site-packages/library.py", LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    cli("watch", "--explain", "--memory-limit=512MiB", "--", sys.executable, cli.write("train.py", USES_LIBRARY))
    title = cli.json("report", "--out=out", "--template=transformers")["title"]
    report = (cli.folder / "out/report.md").read_text()
    assert re.fullmatch(r"Memory leak of .* a step .*: python objects in library.kept", title)
    assert report.index("library.py:3") < report.index("Live memory (malloc)\n")  # the chart
    assert "Expected behavior" in report

    def results():
        test = subprocess.run([sys.executable, "-S", "test_leak.py"], cwd=cli.folder / "out", capture_output=True)
        return run_repro(cli.folder / "out", [sys.executable, "-S"]).splitlines()[-1].partition(".")[0], test.returncode

    assert results() == ("Result: LEAK", 1)
    library.write_text(LIBRARY.replace("kept.append", "len"))
    assert results() == ("Result: NO LEAK", 0)
    library.write_text(LIBRARY.replace("kept.append", "int"))  # a crash is no fix
    assert subprocess.run(
        [sys.executable, "-S", "test_leak.py"], cwd=cli.folder / "out", capture_output=True
    ).returncode


def test_a_package_that_only_a_library_imports_is_pinned(cli):
    script = cli.write("train.py", "import requests\n")
    cli("watch", "--memory-limit=512MiB", "--", sys.executable, script)
    cli.in_process("report", "--out=out")
    pins = (cli.folder / "out/requirements.txt").read_text()
    assert "urllib3==" in pins
    assert "msgspec" not in pins
