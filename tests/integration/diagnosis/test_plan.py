"""The remedies and the plan, against real libraries. benchmarks/plans.py follows them on many more models."""

import json
import os
import re
import subprocess
import sys

import pytest

from leakrepro.units import MIB
from tests.support import PROGRAMS, ROOT, unwrapped

pytestmark = pytest.mark.framework
JOBS = ROOT / "benchmarks" / "too_big"


def test_what_is_worked_out_from_a_model_is_what_happens():
    command = [sys.executable, PROGRAMS / "models" / "torch_facts.py"]
    facts = json.loads(subprocess.check_output(command, env=os.environ | {"USE_TF": "0"}))
    for name, (said, made) in facts["states"].items():
        assert said == pytest.approx(made, abs=32), name
    for name, (said, whole) in facts["forecasts"].items():
        assert 0.85 * whole <= said <= 1.3 * whole, name
    for name, (said, saved) in facts["autocast"].items():
        assert said == pytest.approx(saved, rel=0.1), name
    assert facts["sparse_tables"] == {"untied": 2 * 8 * 4, "functional": 0, "tied": 0}
    assert facts["phases"] == ["evaluation", "forward", "evaluation"]


@pytest.mark.parametrize(
    ("job", "limit", "argument", "parameters"),
    [
        ("torch_job.py wide trainer 2", "1100MiB", "TrainingArguments", 14 * 16 * MIB),
        ("torch_job.py mlp lightning 256", "800MiB", "accumulate_grad_batches=", 12.7 * MIB),
        ("keras_job.py conv 128", "800MiB", "fit batch_size=", None),
    ],
)
def test_a_killed_job_runs_once_its_printed_plan_is_followed(cli, job, limit, argument, parameters):
    script, *arguments = job.split()
    command = ["--memory-limit", limit, "--out", "r.json", "--", sys.executable, JOBS / script, *arguments]
    printed = unwrapped(cli("watch", "--explain", *command, env={"USE_TF": "0"}, status=137).stderr)
    advice = " ".join(re.findall(r" \d\. (.*?) Saves ", printed.rpartition(" Plan ")[2]))
    assert argument in advice
    if parameters:
        found = json.loads((cli.folder / "r.json").read_text())["peak_breakdown"]
        state = found["parts"]["optimizer"] + found["to_come"].get("optimizer", 0)
        assert state == pytest.approx(2 * parameters, rel=0.03)
    variables = dict(re.findall(r"variable (\w+)=(\d+)", advice))
    cli("watch", *command, env={"USE_TF": "0", "ADVICE": advice, **variables})
