"""What `minimize` does for projects: the command, paths from a file's place, excerpts, and the first run."""

import ast
import textwrap
from pathlib import Path

import pytest
from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.experiments.altered.original import LeakShown
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.target import find_target
from leakrepro.experiments.minimize.edits.excerpt import excerpts, storing
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.script.places import MARK, without_place
from leakrepro.experiments.minimize.trees.editing import id_of, source_of
from leakrepro.experiments.minimize.trees.tidy import tidied
from leakrepro.experiments.minimize.trials.survey import Sample, Survey
from leakrepro.source.syntax import all_statements
from leakrepro.units import MIB
from tests.support import record_of

ENTRY = "import sys\nfrom {} import main\nsys.exit(main())\n"


def command(folder, text):
    path = folder / "bin/tool"
    path.parent.mkdir()
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("start", "python"),
    [
        ("#!/env/bin/python3.11\n", "/env/bin/python3.11"),
        ("#!/usr/bin/env python3\n", "python3"),
        ("#!/bin/sh\n'''exec' '/my env/bin/python' \"$0\" \"$@\"\n' '''\n", "/my env/bin/python"),
    ],
)
def test_a_console_script_names_its_own_python(tmp_path, start, python):
    target = find_target([command(tmp_path, start + ENTRY.format("acme.cli")), "train"], tmp_path)
    assert (target.program, target.script_arguments, target.is_entry_point) == (python, ["train"], True)


def test_a_launcher_is_refused_unless_it_is_the_users_own(tmp_path):
    tool = command(tmp_path, "#!/usr/bin/python\n" + ENTRY.format("accelerate.commands"))
    with pytest.raises(BadInputError, match="cannot tell which"):
        find_target([tool, "launch"], tmp_path)
    assert find_target([tool, "launch"], tmp_path, ["accelerate"]).is_entry_point


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open(Path(__file__).parent / 'a')", "open(Path('@/app/src/train.py').parent / 'a')"),
        ("files(__package__)", "files('src')"),
        ("@hydra.main('../conf', 'c')\ndef f(): pass", "hydra.main('@/app/conf', 'c')"),
        ("@hydra.main(config_path=CONF)\ndef f(): pass", "config_path=os.path.join('@/app/src', CONF)"),
        ("@hydra.main(config_name='c')\ndef f(): pass", "config_path='@/app/src', config_name"),
        ("@hydra.main(version_base=None)\ndef f(): pass", "hydra.main(version_base=None)"),
        ("@hydra.main(config_path='pkg://a')\ndef f(): pass", "config_path='pkg://a'"),
        ("initialize(config_path='conf', job_name='j')", "hydra.initialize_config_dir('@/app/src/conf', job_name='j')"),
        ("load(config_path='conf')", "load(config_path='conf')"),
    ],
)
def test_code_stops_depending_on_its_files_place(code, expected):
    tree = without_place(ast.parse(f"import hydra\n{code}"), Path("/app/src/train.py"), "src")
    assert expected in source_of(tree).replace(MARK, "@")


MODULE = """
    import numpy as np
    import warehouse
    from . import state
    SEEN = {}
    class Hook(Base):
        shared = []
        def __init__(self, trainer):
            super().__init__(trainer)
            self.rows, self.size = None, 5
            self.kept = []
        def on_batch(self, batch, trainer):
            scaled = np.tanh(batch)
            LEAK
"""


def cut_out(line, holder):
    tree = ast.parse(textwrap.dedent(MODULE).replace("LEAK", line))
    *_, statement = all_statements(tree)
    array = Sample("array", name="numpy", shape=(9,), dtype="float64")
    arrays = [node for node in ast.walk(tree) if ast.unparse(node) in ("batch", "trainer.output", "warehouse.take()")]
    survey = Survey(samples={id_of(node): [array] for node in arrays})
    survey.samples[id_of(statement.value)] = [array if isinstance(statement, ast.Assign) else Sample("plain")]
    return [source_of(tidied(small)) for small in excerpts(tree, statement, StandIns(survey, ""), holder, 50)]


@pytest.mark.parametrize(
    ("line", "holder", "container"),
    [
        ("self.kept.append(scaled)", "hooks[0].kept", "instance.kept"),
        ("Hook.shared.append(trainer.output)", "acme.Hook.shared", "instance.shared"),
        ("SEEN[len(SEEN)] = batch.copy()", "acme.SEEN", "SEEN"),
        ("self.__dict__.setdefault('more', []).append(batch)", "hook.more", "instance.more"),
        ("state.CACHE.append(batch)", "acme.state.CACHE", "CACHE"),
        ("trainer.log.history.append([row * 2 for row in batch])", "trainer.log.history", "history"),
        ("self.kept.append(warehouse.take())", "hook.kept", "instance.kept"),
    ],
)
def test_an_excerpt_runs_alone_and_fills_its_container(line, holder, container):
    source, variables = cut_out(line, holder)[0], {}
    exec(source.replace("time.sleep", "float"), variables)
    assert len(eval(container, variables)) == 50
    assert "warehouse" not in source


def test_there_is_no_excerpt_of_an_object_that_cannot_be_made_up():
    assert cut_out("self.kept.append(trainer)", "hook.kept") == []


@pytest.mark.parametrize("line", ["self.kept.append(trainer)", "SEEN[trainer.name] = trainer"])
def test_a_block_can_stand_in_for_such_an_object(line):
    tree = ast.parse(textwrap.dedent(MODULE).replace("LEAK", line))
    *_, statement = all_statements(tree)
    small = next(excerpts(*storing(tree, statement, "np.ones(9)"), StandIns(Survey(), ""), "kept SEEN", 50))
    variables = {}
    exec(source_of(tidied(small)).replace("time.sleep", "float"), variables)
    assert len(variables.get("SEEN") or variables["instance"].kept) == 50


def test_the_first_run_goes_on_until_the_leak_has_a_holder_or_has_had_time_to_get_one():
    def so_far(seconds, per_step, holder=None):
        record = record_of(live=[MIB + step * per_step for step in range(100)])
        record.seconds, record.diagnosis = seconds, replace(record.diagnosis, holder=holder)
        return record

    is_enough = LeakShown()
    looks = [so_far(60, 0), so_far(300, 0), so_far(400, MIB), so_far(500, MIB), so_far(625, MIB)]
    assert list(map(is_enough, looks)) == [False, False, False, False, True]
    assert LeakShown()(so_far(60, MIB, "kept"))


def test_a_file_is_changed_in_the_copy_even_inside_a_linked_folder(tmp_path):
    project, shared = tmp_path / "project", tmp_path / "shared"
    for folder in (project, shared, tmp_path / "scratch"):
        folder.mkdir()
    for name in ("a.py", "b.py"):
        (shared / name).write_text("real")
    (project / "linked").symlink_to(shared)
    scratch = Scratch(tmp_path / "scratch", [project], network=False)
    scratch.reset()
    scratch.write(scratch.place(project / "linked/a.py"), "altered")
    copies = [scratch.place(project / "linked" / name).read_text() for name in ("a.py", "b.py")]
    assert (copies, (shared / "a.py").read_text()) == (["altered", "real"], "real")
    scratch.reset()
    assert scratch.place(project / "linked/a.py").read_text() == "real"
