"""The built-ins, on their real libraries. `leakrepro check --catalog` runs the variants that are left out here."""

import os
import subprocess
import sys

import pytest

from leakrepro.catalog.scenario import builtin_paths, builtin_scenarios
from leakrepro.units import MIB
from tests.support import unwrapped

pytestmark = pytest.mark.framework

EVERY_VARIANT = ("flair-pooled", "flax-lstm", "keras-eager", "keras-embedding", "seq2seq-clones", "seq2seq-luajit")
# These need large libraries or run for long, so only `check --catalog` runs their scenarios.
LEFT_OUT_EXTRAS = ("lightning", "onnxruntime", "spacy", "stable-baselines3")
VARIANTS = [
    pytest.param(scenario.name, name, variant, scenario.metadata.cause, id=f"{scenario.name}-{name}")
    for scenario in builtin_scenarios()
    if scenario.metadata.extra not in LEFT_OUT_EXTRAS
    for name, variant in scenario.metadata.variants.items()
    # The last leaks if the probe seeds eager TensorFlow.
    if scenario.name in EVERY_VARIANT or name == "default" or (scenario.name, name) == ("tf-retracing", "tensor")
]


def check_the_example(record, text):
    assert (record["diagnosis"]["cause"], record["diagnosis"]["confirmed"]) == ("recompilation", True)
    followed = {follows["counter"]: follows["per_step"] for follows in record["verdict"]["follows"]}
    assert followed["compilations"] == followed["distinct lengths"] == 1
    assert record["verdict"]["bytes_per_step"] > MIB
    assert "LEAK:" in text


def check_the_control(record, text):
    assert "--vary-length" in text
    assert "--no-jit" in text


def check_the_fixed_report(record, text):
    assert "No longer reproduces" in text


def check_the_checkpoint(record, text):
    assert all(phase["notes"]["file_bytes"] > 0 for phase in record["phases"])
    assert "checkpoint" in text.partition("Phases")[2]


def check_the_heap_limit(record, text):
    assert record["outcome"] == "out-of-memory"
    assert record["peak_bytes"] < record["settings"]["memory_limit_bytes"] / 2
    assert len(record["samples"]["step"]) == record["steps"] > 10


FURTHER_CHECKS = {
    ("flax-lstm", "vary-length"): check_the_example,
    ("flax-lstm", "default"): check_the_control,
    ("keras-eager", "default"): check_the_fixed_report,
    ("flair-pooled", "checkpoint"): check_the_checkpoint,
    ("seq2seq-luajit", "default"): check_the_heap_limit,
}


@pytest.mark.parametrize(("scenario", "name", "variant", "cause"), VARIANTS)
def test_variant_gets_its_expected_verdict(cli, scenario, name, variant, cause):
    if variant.needs:
        pytest.skip(f"needs {variant.needs}")
    limit = variant.memory_limit or "4GiB"
    explain = ["--explain"] if name == "default" and variant.expect in ("leak", "plateau") else []
    command = ["run", scenario, "--variant", name, "--memory-limit", limit, "--out", "r.json", *explain]
    record = cli.json(*command)
    for _ in range(5 if cause == "fragmentation" and explain else 0):
        # In some layouts of glibc's heap it never starts, with or without leakrepro. The kernel's peak shows that.
        if record["peak_bytes"] < 400 * MIB:
            record = cli.json(*command)
    if steps := record["verdict"]["suggested_steps"]:  # "I can't tell" is no error, if its advice settles the matter
        record = cli.json(*command, "--steps", steps)
    text = unwrapped(cli.in_process("show", "r.json").stdout)
    assert record["verdict"]["label"] == variant.expect, text
    assert record["warnings"] == []
    if explain:
        assert record["diagnosis"]["cause"] == cause, text
    if further := FURTHER_CHECKS.get((scenario, name)):
        further(record, text)


@pytest.mark.parametrize(("visible", "used"), [("GPU-b,GPU-a", "GPU-b"), ("2", "2"), ("", "")])
def test_the_trainer_scenario_keeps_to_the_first_visible_gpu(visible, used):
    """Stops at the import of torch, which is when the variable has to be set."""
    program = """
import os, runpy, sys
sys.modules["torch"] = None
try:
    runpy.run_path(sys.argv[1])
except ImportError:
    print(os.environ["CUDA_VISIBLE_DEVICES"])
"""
    command = [sys.executable, "-c", program, builtin_paths()["transformers-eval-logits"]]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    assert subprocess.check_output(command, env=variables, text=True) == f"{used}\n"


def test_further_checks_name_real_variants():
    assert FURTHER_CHECKS.keys() <= {case.values[:2] for case in VARIANTS}
