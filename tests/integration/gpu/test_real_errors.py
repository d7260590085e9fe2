"""The libraries raise their own errors here. Each is judged as if the run had been seen to use a GPU."""

import json
import subprocess
import sys

import msgspec
import pytest

from leakrepro.collect.endings import ending_of_exception
from leakrepro.collect.events import Failed
from tests.support import PROGRAMS, ROOT


@pytest.mark.framework
def test_real_errors_are_put_down_to_the_right_memory():
    output = subprocess.check_output([sys.executable, "-c", (PROGRAMS / "real_errors.py").read_text()], cwd=ROOT)
    failures = {name: msgspec.convert(fields, Failed) for name, fields in json.loads(output).items()}
    assert "RESOURCE_EXHAUSTED" in failures["large_message"].message
    assert {name: ending_of_exception(failure, "gpu").exhausted for name, failure in failures.items()} == {
        "in_numpy": "cpu",
        "in_arrow": "cpu",
        "in_torch": "cpu",
        "in_jax": "cpu",
        "in_tensorflow": "cpu",
        "in_a_tensorflow_graph": "cpu",
        "in_a_loader": "cpu",
        "in_a_pool": "cpu",
        "gpus_in_a_loader": "gpu",
        "large_message": None,
    }
