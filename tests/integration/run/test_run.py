"""`run`, end to end, on scenarios that need no framework."""

import json
import os
import subprocess
import sys

import pytest

from leakrepro.units import KIB, MIB
from tests.support import KEEPER, old_python, unwrapped


def test_new_scenario_leaks_and_its_fix_does_not(cli):
    cli("new", "my-case")
    leak = cli.json("run", "./my-case.py")
    assert (leak["format"], leak["outcome"], leak["steps"]) == (1, "completed", 200)
    assert leak["verdict"]["label"] == "leak"
    assert leak["verdict"]["bytes_per_step"] == pytest.approx(256 * 64 * 8, rel=0.02)
    assert {"cause", "holder", "file", "line"} <= leak["diagnosis"].keys()
    fixed = cli.json("run", "./my-case.py", "--no-keep-predictions")
    assert (fixed["scenario"]["variant"], fixed["verdict"]["label"]) == ("fixed", "stable")


def test_says_where_the_record_is_and_show_draws_the_same(cli):
    cli.write("keeper.py", KEEPER)
    *drawn, hint, fixing, last = cli("run", "keeper.py").stdout.splitlines()
    assert "--explain" in hint
    assert fixing.startswith("To find a fix and prove it: leakrepro fix ")
    assert "LEAK:" in "\n".join(drawn)
    assert cli("show", last.removeprefix("Record saved to ")).stdout.splitlines() == drawn


def test_json_is_alone_on_stdout_and_noise_goes_to_the_log(cli):
    cli.write("noisy.py", "import os\ndef run(probe):\n    print('chatter')\n    os.write(2, b'\\xff more')\n")
    result = cli("run", "noisy.py", "--json", "--out", "r.json")
    record = json.loads(result.stdout)
    assert record == json.loads((cli.folder / "r.json").read_text())
    assert "chatter" in record["log_tail"]
    assert "chatter" not in result.stderr
    assert "No step was marked" in record["verdict"]["reason"]


def test_every_layer_is_read_at_every_step(cli):
    cli.write("keeper.py", KEEPER)
    record = cli.json("run", "keeper.py", "--steps", 50)
    samples = record["samples"]
    assert samples["step"] == list(range(1, 51))
    for layer in ("anon", "live", "objects"):
        assert all(samples["layers"][layer])
    assert "gpu_allocated" not in samples["layers"]
    assert record["gpu_peak_bytes"] is None


def test_peak_includes_a_spike_between_samples(cli):
    cli.write("spike.py", "def run(probe):\n    for step in probe.steps():\n        b'x' * ((step == 5) * 200 << 20)\n")
    record = cli.json("run", "spike.py")
    assert max(record["samples"]["layers"]["anon"]) < 50 * MIB
    assert 200 * MIB < record["peak_bytes"] < 250 * MIB


def test_peak_is_not_inherited_from_the_supervisor(cli):
    cli.write("keeper.py", KEEPER)
    assert cli.json("run", "keeper.py", "--kib", 0)["peak_bytes"] < 30 * MIB


def test_settings_are_controlled_and_recorded(cli):
    cli.write(
        "seeded.py",
        """
        import os, random
        import numpy as np
        def run(probe):
            print(random.random(), np.random.rand(), hash("text"))
            print(os.environ["OMP_NUM_THREADS"], repr(os.environ["CUDA_VISIBLE_DEVICES"]), os.environ["MY_TOKEN"])
        """,
    )
    arguments = ("--threads", 3, "--env", "MY_TOKEN=a=b", "--env", "COLOUR=red")
    inherited = {"MALLOC_ARENA_MAX": "2", "UNRELATED": "x"}
    records = [cli.json("run", "seeded.py", "--seed", seed, *arguments, env=inherited) for seed in (7, 7, 8)]
    first, again, other = (record["log_tail"].split() for record in records)
    assert first == again
    assert all(mine != theirs for mine, theirs in zip(first[:3], other[:3], strict=True))
    assert first[3:] == ["3", "''", "a=b"]
    assert records[0]["settings"]["env"] == {"MY_TOKEN": "<redacted>", "COLOUR": "red"}
    assert records[0]["environment"]["MALLOC_ARENA_MAX"] == "2"
    assert "UNRELATED" not in records[0]["environment"]
    assert records[0]["settings"]["memory_limit_bytes"] < records[0]["machine"]["memory_bytes"]


def test_callbacks_counters_and_phases(cli):
    cli.write(
        "endless.py",
        """
        def run(probe):
            kept = []
            probe.reference("table", 1 << 20)
            while True:
                try:
                    kept.append(b"x" * 100_000)
                    probe.counter("[bold]items", len(kept))
                    probe.step()
                except Exception:
                    pass
                if len(kept) == 10:
                    with probe.phase("checkpoint") as notes:
                        notes["file_bytes"] = 3 << 20
        """,
    )
    text = unwrapped(cli("run", "endless.py", "--steps", 30).stdout)
    assert "[bold]items (1 a step" in text
    assert "checkpoint after step 10" in text
    assert "file 3 MiB" in text
    assert "the table is 1 MiB" in text
    assert "30 steps in" in text


def test_closing_experiments_free_garbage_but_not_the_model(cli):
    cli.write(
        "cycles.py",
        """
        import gc
        def run(probe):
            gc.disable()
            model = [b"x" * (100 << 20)]
            model.append(model)
            for _ in probe.steps():
                cycle = [b"x" * (256 << 10)]
                cycle.append(cycle)
        """,
    )
    record = cli.json("run", "cycles.py")
    freed = {release["action"]: release["freed"] for release in record["releases"]}
    assert freed["gc"]["live"] == pytest.approx(50 * MIB, rel=0.03)
    assert "malloc_trim" in freed
    assert (record["diagnosis"]["cause"], record["diagnosis"]["confirmed"]) == ("garbage-cycles", True)


def test_growth_that_malloc_cannot_see(cli):
    cli.write(
        "mapped.py",
        """
        import mmap
        def run(probe):
            kept = []
            for _ in probe.steps():
                kept.append(mmap.mmap(-1, 128 << 10, flags=mmap.MAP_PRIVATE))
                kept[-1].write(b"x" * (128 << 10))
        """,
    )
    record = cli.json("run", "mapped.py")
    assert (record["verdict"]["label"], record["diagnosis"]["cause"]) == ("leak", "outside-malloc")
    assert record["verdict"]["bytes_per_step"] == pytest.approx(128 * KIB, rel=0.05)


def test_a_mapped_file_is_neither_growth_nor_over_the_limit(cli):
    (cli.folder / "data").write_bytes(b"x" * 100 * MIB)
    cli.write(
        "dataset.py",
        """
        import mmap, time
        def run(probe):
            with open("data") as file:
                data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            for step in probe.steps():
                data.read(1 << 19)
                time.sleep(0.002)
        """,
    )
    if "tmpfs" in subprocess.run(["stat", "-f", "-c", "%T", cli.folder], capture_output=True, text=True).stdout:
        pytest.skip("the temporary folder is in memory, so its files are not reclaimable")
    record = cli.json("run", "dataset.py", "--memory-limit", "64MiB")
    assert (record["outcome"], record["verdict"]["label"]) == ("completed", "stable")
    assert record["peak_bytes"] > 100 * MIB


def test_an_unmeasurable_layer_is_absent_not_zero(cli):
    cli.write("keeper.py", KEEPER)
    layers = cli.json("run", "keeper.py", "--env", "PYTHONMALLOC=malloc")["samples"]["layers"]
    assert "objects" not in layers
    assert "live" in layers


def test_a_long_run_is_thinned_and_keeps_its_highs(cli):
    cli.write(
        "long.py",
        """
        def run(probe):
            for step in probe.steps():
                spike = b"x" * ((step == 12_345) * 80 << 20)
        """,
    )
    record = cli.json("run", "long.py", "--steps", 20_000)
    samples = record["samples"]
    assert record["steps"] == 20_000
    assert len(samples["step"]) <= 2048
    assert max(samples["highs"]["anon"]) > 80 * MIB > max(samples["layers"]["anon"])
    assert record["verdict"]["label"] == "stable"


def test_a_scenario_imports_its_neighbours_and_not_the_probes_modules(cli):
    cli.write("project/channel.py", "OWNER = 'the user'")
    cli.write("project/mine.py", "import channel\ndef run(probe):\n    print(channel.OWNER)\n")
    assert cli.json("run", "project/mine.py")["log_tail"] == "the user\n"


def test_runs_on_python_37_where_leakrepro_is_not_installed(cli):
    python = old_python() or pytest.skip("no Python 3.7 on the PATH or in pyenv")
    assert subprocess.run([python, "-c", "import leakrepro"], cwd=cli.folder, capture_output=True).returncode == 1
    cli.write("keeper.py", KEEPER)
    record = cli.json("run", "keeper.py", "--python", python)
    assert record["versions"]["python"].startswith("3.7.")
    assert record["verdict"]["label"] == "leak"


def test_supervisor_imports_no_framework_and_list_imports_nothing_heavy(cli):
    cli.write("keeper.py", KEEPER)

    def imported(*arguments):
        lines = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    frameworks = {"torch", "jax", "tensorflow", "keras", "flair", "lupa"}
    supervisor = imported("run", "keeper.py")
    assert "numpy" in supervisor
    assert not supervisor & frameworks
    assert not imported("list") & (frameworks | {"numpy", "matplotlib", "psutil", "jinja2", "requests"})


def test_doctor_reports_what_another_interpreter_lacks(cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cli.folder / "bare"], check=True)
    found = cli.json("doctor", "--python", "bare")
    assert {"live", "anon", "objects"} <= set(found["layers"])
    assert found["default_memory_limit_bytes"] < found["free_bytes"]
    assert found["scenarios"]["seq2seq-luajit"]["install"].startswith(
        os.path.join(cli.folder, "bare/bin/python -m pip")
    )
    assert "missing" in cli("doctor", "--python", "bare").stdout
    error = cli("run", "flax-lstm", "--python", "bare", status=3).stderr
    assert "bare/bin/python -m pip install jax flax" in error
    assert "Traceback" not in error
