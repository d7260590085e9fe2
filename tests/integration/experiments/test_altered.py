"""Running a copy of a program with one of its files changed."""

import pytest

from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.until import Until
from leakrepro.record.model import Settings
from leakrepro.units import GIB
from tests.support.projects import FILES, contents, set_up


def program_of(project, folder, scratch):
    settings = Settings(steps=None, device="cpu", seed=None, threads=None, memory_limit_bytes=GIB, explain=True)
    python = str(project.command[0].with_name("python"))
    return AlteredProgram(python, folder, settings, Scratch(scratch, [folder], network=False), [])


@pytest.mark.parametrize("how", ["editable", "installed"])
def test_a_change_to_a_package_reaches_the_copy_only(tmp_path, tmp_path_factory, how):
    project = set_up(tmp_path, how)
    program, command = (
        program_of(project, tmp_path, tmp_path_factory.mktemp("scratch")),
        list(map(str, project.command)),
    )
    file, before = project.code / "acme/callbacks.py", contents(project.code)
    first = program.run(command, {}, 120)
    program.include(first)
    fixed = program.run(command, {file: FILES["acme/callbacks.py"].replace(".append(batch)", " = [batch]")}, 120)
    moved = program.run(command, {file: "\n\n" + FILES["acme/callbacks.py"]}, 120)
    assert [run.verdict.label for run in (first, fixed, moved)] == ["leak", "stable", "leak"]
    assert [(run.diagnosis.file, run.diagnosis.line) for run in (first, moved)] == [(str(file), 7), (str(file), 9)]
    assert contents(project.code) == before


def test_an_endless_run_is_stopped_once_its_leak_has_shown(tmp_path, tmp_path_factory):
    project = set_up(tmp_path, "installed")
    program = program_of(project, project.cwd, tmp_path_factory.mktemp("scratch"))
    command = [str(project.command[0]), "train", "--steps=100000000"]
    record = program.run(command, {}, 600, Until(lambda so_far: so_far.diagnosis.holder is not None, earliest=1))
    assert ("when enough had been seen" in record.ending, record.diagnosis.holder) == (True, "history.batches")
