"""The fields of a collection's entries, in real programs and libraries."""

import sys

import pytest

from leakrepro.probe.heap.census import Census
from leakrepro.probe.heap.fields import fields_of
from leakrepro.units import KIB
from tests.support import old_python
from tests.support.explaining import explain, script


def fields(*holders):
    return fields_of(list(holders), "kept", float("inf"), Census(lambda: False, [], False)).described


@pytest.mark.framework
def test_a_models_output_goes_by_its_attributes():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    outputs = pytest.importorskip("transformers.modeling_outputs", reason="needs transformers")
    kept = [outputs.CausalLMOutput(loss=torch.ones(()), logits=torch.ones(64, 256)) for _ in range(20)]
    largest, *others = fields(kept)
    assert (largest["path"], largest["shape"]) == ("kept[*].logits", "float32[64, 256]")
    assert largest["bytes"] == pytest.approx(20 * 64 * KIB, rel=0.03)
    assert "logits" not in [field["name"] for field in others]


@pytest.mark.parametrize("version", ["3.7", None])
def test_a_snapshot_has_the_fields_of_a_growing_list(cli, version):
    python = old_python(version) if version else sys.executable
    if python is None:
        pytest.skip(f"needs Python {version}")
    source = script("kept.append({'step': step, 'blob': bytes(65536)})", "kept = []")
    source = source.replace("import leakrepro", "").replace("leakrepro.step()", "time.sleep(0.003)")
    record = explain(cli, source, python=python)
    holder = [holder for snapshot in record["inspection"]["looks"] for holder in snapshot.get("holders", [])]
    holder = [sighting for sighting in holder if sighting["path"] == "kept"][-1]
    assert holder["fields"][0]["path"] == "kept[*]['blob']"
    assert holder["fields"][0]["bytes"] == pytest.approx(holder["after"]["length"] * 64 * KIB, rel=0.03)
