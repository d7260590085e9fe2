"""What release 7b604d4 offered still works. Add to these tables, and never take from them.

That release saved the files in data/format-1-* that name no other. unit/record/test_released_formats.py opens each.
"""

import json
import platform
import shutil
import sys

import pytest

from tests.support import DATA, KEEPER, ROOT
from tests.support.inner_pytest import run_pytest
from tests.support.json_keys import missing_keys

LIMIT = "--memory-limit=512MiB"

# By their path in the answer. Those of run, watch, compare, sweep and bisect are the keys of the saved files.
METADATA = "name dependencies title source extra frameworks cause steps devices fidelity report mechanism fix caveats"
JSON_KEYS = {
    "list": {"scenarios.0": f"{METADATA} reported variants knobs"},
    "show flax-lstm": {
        "": METADATA,
        "reported": "versions python date sizes cause nearest",
        "variants.pad": "role about knobs steps memory_limit expect expect_reported needs note",
        "knobs.pad": "type default help choices min max",
    },
    "doctor": {
        "": "python python_version free_bytes default_memory_limit_bytes layers warnings gpu_problem",
        "machine": "system architecture libc cpu cores memory_bytes gpus",
        "scenarios.flax-lstm": "installed install",
    },
    "env list": {"": "format kind environments"},
    f"report {DATA.name}/format-1-explain.json": {"": "format kind files notes"},
}
CHECK_KEYS = {
    "": "format kind leakrepro status shard",
    "checks.0": "name status message detail notes suspects verdict diagnosis peak_bytes seconds attachment",
    "checks.0.breaches.0": "rule limit observed message marginal",
    "checks.0.runs.0": "record outcome steps label peak_bytes",
}

CONFIGURATION = """
    [[tool.leakrepro.check]]
    name = "runs"
    scenario = "keeper.py"
    variant = "default"
    knobs = { kib = 0 }
    expect = "no-leak"
    max-peak = "1 GiB"
    max_growth = "64 KiB"
    max-steps = 400
    tolerance = "5%"
    rerun = false
    steps = 60
    seed = 1
    threads = 1
    memory-limit = "512 MiB"
    timeout = "60s"
    env = { MODE = "fast" }

    [[tool.leakrepro.check]]
    name = "is-only-read"
    command = ["python", "train.py"]
    device = "gpu"
    max-gpu-peak = "1 GiB"
    python = "3.11"
    with = ["numpy==2.0.0"]
    as-of = "2024-07-01"
    as-reported = false
    isolated = true
"""

SCENARIO_FILE = """
    # /// script
    # dependencies = []
    # [tool.leakrepro]
    # title = "Keeps"
    # source = "https://example.org"
    # report = "a"
    # mechanism = "b"
    # fix = "c"
    # caveats = "d"
    # frameworks = ["numpy"]
    # cause = "python-objects"
    # fidelity = "stand-in"
    # steps = 10
    # devices = ["cpu"]
    # [tool.leakrepro.variants.big]
    # knobs = { kib = 512 }
    # steps = 60
    # memory-limit = "512 MiB"
    # role = "reported"
    # about = "e"
    # expect = "leak"
    # note = "f"
    # ///
    from typing import Literal

    def run(
        probe,
        *,
        kib: int = 1,  # kept a step [0..1024]
        keep: bool = False,
        share: float = 0.5,
        mode: Literal["a", "b"] = "a",
        refusal: str = "",
    ):
        if refusal:
            probe.refuse(refusal)
        with probe.phase("load") as notes:
            notes["given"] = repr((probe.total_steps, probe.seed, probe.threads, probe.device, keep, share, mode))
        probe.reference("the data", 4096)
        probe.step()
        kept = []
        for _ in probe.steps():
            kept.append(b"x" * (kib << 10))
            probe.counter("kept", len(kept))
"""


def keys_of(name):
    saved = json.loads((DATA / f"format-1-{name}.json").read_text())
    return {"": " ".join(saved)} | {part: " ".join(saved[part]) for part in ("verdict", "diagnosis", "settings")}


@pytest.mark.parametrize("command", JSON_KEYS)
def test_json_keys(cli, tmp_path, command):
    (tmp_path / DATA.name).symlink_to(DATA)
    assert missing_keys(json.loads(cli.in_process(*command.split(), "--json").stdout), JSON_KEYS[command]) == []


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run", "no-such-scenario"], 2),
        (["run", "crash.py", LIMIT], 3),
        (["check", "crash.py", LIMIT], 3),
        (["run", "keeper.py", "--kib=8192", "--memory-limit=128MiB"], 0),
        (["watch", LIMIT, "--", sys.executable, "-c", "raise SystemExit(7)"], 7),
    ],
)
def test_exit_codes(cli, arguments, status):
    cli.write("crash.py", "def run(probe): raise OSError")
    cli.write("keeper.py", KEEPER)
    cli(*arguments, status=status)


def test_configuration_keys(cli):
    cli.write("keeper.py", KEEPER)
    cli.write("pyproject.toml", CONFIGURATION)
    assert cli.json("check", "runs")["status"] == "passed"
    cli.write("pyproject.toml", CONFIGURATION + "unknown = 1")
    assert "unknown" in cli("check", "runs", status=2).stderr  # so the keys of the second check were read


def test_a_scenario_file(cli):
    cli.write("mine.py", SCENARIO_FILE)
    record = cli.json("run", "mine.py", "--variant=big", "--keep", "--share=0.25", "--mode=b", "--seed=3")
    assert missing_keys(record, keys_of("run")) == []
    assert (record["steps"], record["verdict"]["label"], record["scenario"]["title"]) == (60, "leak", "Keeps")
    assert record["phases"][0]["notes"] == {"given": "(60, 3, 1, 'cpu', True, 0.25, 'b')"}
    assert record["reference"] == {"name": "the data", "bytes": 4096}
    assert record["samples"]["counters"]["kept"][-1] == 59
    assert "not today" in cli("run", "mine.py", "--refusal=not today", LIMIT, status=3).stderr


def test_marked_steps(cli):
    cli.write(
        "train.py", "import leakrepro\nkept = []\nfor _ in range(60): kept.append(b'x' * 2**20); leakrepro.step()"
    )
    record = cli.json("watch", LIMIT, "--", sys.executable, "train.py", env={"PYTHONPATH": str(ROOT)})
    assert missing_keys(record, keys_of("watch")) == []
    assert (record["step_source"], record["steps"], record["verdict"]["label"]) == ("marked", 60, "leak")


def test_the_pytest_fixture(cli):
    tests = """
        def test_passes(assert_no_leak):
            result = assert_no_leak(lambda number: None, steps=60, max_peak="1 GiB", memory_limit="512 MiB")
            assert result.verdict.label == "stable" and result.peak_bytes > 0

        def test_fails(assert_no_leak):
            kept = []
            assert_no_leak(setup=lambda: lambda: kept.append(b"x" * 2**20), steps=60, memory_limit="512 MiB")
    """
    results = run_pytest(cli, tests)
    assert results["test_passes"] is None
    assert "leaks" in results["test_fails"]


def test_a_baseline_is_compared_with_and_kept_whole(cli):
    shutil.copytree(DATA / "format-1-baseline", cli.folder, dirs_exist_ok=True)
    path = cli.folder / "leakrepro-baseline.json"
    path.write_text(path.read_text().replace("x86_64", platform.machine()))
    saved = json.loads(path.read_text())

    gate = cli.json("check", "--config=checks.toml", "ballast", env={"BALLAST_MIB": "100"}, status=1)
    assert missing_keys(gate, CHECK_KEYS) == []
    assert [breach["rule"] for breach in gate["checks"][0]["breaches"]] == ["baseline-peak"]

    cli("check", "--config=checks.toml", "other", "--update-baseline", env={"BALLAST_MIB": "100"})
    updated = json.loads(path.read_text())["checks"]
    assert updated["ballast"] == saved["checks"]["ballast"]
    assert updated["other"] != saved["checks"]["other"]
