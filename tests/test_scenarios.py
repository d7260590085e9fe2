"""Every built-in, on its real library. `leakrepro check --catalog` runs the variants that are left out here."""

import pytest

from leakrepro.catalog.scenario import builtin_scenarios
from leakrepro.units import MIB
from tests.support import unwrapped

pytestmark = pytest.mark.framework

EVERY_VARIANT = ("flair-pooled", "flax-lstm", "keras-eager", "keras-embedding", "seq2seq-clones", "seq2seq-luajit")
# Besides each default. The first leaks if the probe seeds eager TensorFlow.
OTHER_VARIANTS = {
    ("tf-retracing", "tensor"),
    ("accelerate-trials", "fresh"),
    ("arrow-prebuffer", "unbuffered"),
    ("lightning-predictions", "discard"),
    ("sb3-replay-buffer", "small"),
    ("torch-create-graph", "returned"),
    ("torch-loader-cycle", "restart"),
}
VARIANTS = [
    pytest.param(scenario.name, name, variant, scenario.metadata.cause, id=f"{scenario.name}-{name}")
    for scenario in builtin_scenarios()
    for name, variant in scenario.metadata.variants.items()
    if scenario.name in EVERY_VARIANT or name == "default" or (scenario.name, name) in OTHER_VARIANTS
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
    if steps := record["verdict"]["suggested_steps"]:  # "I can't tell" is no error, if its advice settles the matter
        record = cli.json(*command, "--steps", steps)
    text = unwrapped(cli("show", "r.json").stdout)
    assert record["verdict"]["label"] == variant.expect, text
    assert record["warnings"] == []
    if explain:
        assert record["diagnosis"]["cause"] == cause, text
    if further := FURTHER_CHECKS.get((scenario, name)):
        further(record, text)


@pytest.mark.network
@pytest.mark.parametrize("scenario", ["onnxruntime-strings", "tokenizers-cache"])
def test_a_leak_that_its_library_has_fixed_shows_as_reported(cli, scenario):
    verdict = cli.json("run", scenario, "--as-reported", "--memory-limit", "2GiB")["verdict"]
    assert verdict["label"] == "leak"
    assert verdict["growth_bytes"] > 4 * MIB


def test_further_checks_name_real_variants():
    assert FURTHER_CHECKS.keys() | OTHER_VARIANTS <= {each.values[:2] for each in VARIANTS}
