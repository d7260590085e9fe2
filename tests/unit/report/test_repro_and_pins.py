"""What repro.py and its pinned requirements contain."""

import ast
import textwrap

import pytest

from leakrepro.catalog.metadata import read_metadata
from leakrepro.catalog.scenario import builtin_scenarios
from leakrepro.experiments.judging import make_record
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.model import CommandRun, ScenarioRun, Settings
from leakrepro.record.packages import OwnPackage
from leakrepro.report import build_attachment
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from tests.support import measurement_of


def attachment_of(workload, built=None, **changes):
    record = make_record(measurement_of(**{"live": [MIB] * 20} | changes), workload)
    record.built_environment = built
    return build_attachment(run_result(record))


@pytest.mark.parametrize(
    ("argv", "source", "reason"),
    [
        (["torchrun", "--nproc-per-node=2", "a.py"], "print()", "more than start one Python script"),
        (["python", "-m", "torch.distributed.run", "a.py"], "print()", "more than start one Python script"),
        (["python", "-m", "project.train"], "from . import model", "part of a package"),
        (["bash", "train.sh"], "", "no Python source"),
    ],
)
def test_there_is_no_script_where_it_would_not_be_the_same_run(argv, source, reason):
    files, notes, *_ = attachment_of(CommandRun(argv=argv, source=source))
    assert "repro.py" not in files
    assert reason in notes[0]
    assert f"constraints.txt\n{' '.join(argv)}\n" in files["report.md"].decode()


def test_pins_name_what_is_installed_in_a_form_that_an_index_serves():
    source = """
        import os, sklearn, tensorflow, helpers
        try:
            import apex
        except ImportError:
            pass
    """
    packages = {"torch": "2.1.0+cpu", "tensorflow-cpu": "2.16.1", "scikit-learn": "1.4.0", "jax": "0.4.13"}
    packages |= {"jaxlib": "0.4.13", "six": "1.16.0", "leakrepro": "0.1.0", "odd": "1\n--index-url x"}
    scenario = ScenarioRun(
        name="a", source=textwrap.dedent(source), dependencies=["torch>=2", "JAX[cpu]", "tensorflow"]
    )
    files, notes, *_ = attachment_of(scenario, packages=packages, versions={"python": "3.9.2", "jaxlib": "0.4.13"})

    pins = ["jax[cpu]==0.4.13", "jaxlib==0.4.13", "scikit-learn==1.4.0", "tensorflow-cpu==2.16.1", "torch==2.1.0"]
    assert files["requirements.txt"].decode().splitlines()[1:] == pins
    assert files["constraints.txt"].decode().splitlines()[1:] == ["six==1.16.0"]
    assert read_metadata(files["repro.py"].decode())[0] == pins
    assert '# requires-python = "==3.9.*"' in files["repro.py"].decode()
    assert "it imports helpers, which" in notes[0]
    assert "torch 2.1.0+cpu" in notes[1]


@pytest.mark.parametrize(
    ("known", "pinned"),
    [
        ({"local_packages": ["own-code"]}, []),
        ({"own_packages": [OwnPackage(name="own-code", version="1.0", folder="/lib", modules=["own_code"])]}, []),
        ({}, ["own-code==1.0"]),
    ],
)
def test_the_users_own_package_is_not_pinned(known, pinned):
    scenario = ScenarioRun(name="a", source="import own_code")
    files, notes, *_ = attachment_of(scenario, packages={"own-code": "1.0"}, **known)
    assert read_metadata(files["repro.py"].decode())[0] == pinned
    assert any("not standalone" in note for note in notes) == bool(known)


def test_a_built_environment_is_pinned_whole():
    installed = {"tensorflow": "1.14.0", "protobuf": "3.9.0", "pip": "19.1"}
    scenario = ScenarioRun(name="a", source="import tensorflow")
    built = BuiltEnvironment(description="As of 2019.", packages=installed)
    files, *_ = attachment_of(scenario, built, packages=installed | {"visible-behind": "1.0"})
    assert read_metadata(files["repro.py"].decode())[0] == ["protobuf==3.9.0", "tensorflow==1.14.0"]


@pytest.mark.parametrize("scenario", builtin_scenarios(), ids=lambda scenario: scenario.name)
def test_a_built_in_becomes_one_script_for_python_3_7(scenario):
    packages = {dependency.partition("[")[0]: "1.0" for dependency in scenario.dependencies}
    settings = Settings(steps=10, device="gpu", seed=0, threads=1, memory_limit_bytes=None)
    workload = ScenarioRun(name=scenario.name, source=scenario.source, dependencies=scenario.dependencies)
    workload.link = scenario.metadata.source
    files, notes, *_ = attachment_of(workload, packages=packages, versions=packages, settings=settings)
    script = files["repro.py"].decode()
    assert ast.parse(script, feature_version=(3, 7))
    assert (script.count("# /// script"), notes) == (1, [])
