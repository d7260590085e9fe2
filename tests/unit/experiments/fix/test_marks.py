"""Marked code computes what it did, on the same lines, and tells the witness."""

import ast
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

from leakrepro.experiments.fix.trials import places
from leakrepro.experiments.fix.trials.marks import Marks, marked, unmarked
from leakrepro.probe.witness.notes import DEPTH, Notes, summary
from leakrepro.probe.witness.shortening import Shortening
from tests.support import ROOT

EVERYTHING = Marks(values=True, loops=range(10_000), reads=range(10_000))
PROGRAMS = sorted([*ROOT.glob("benchmarks/reports/*.py"), *ROOT.glob("scenarios/*.py"), *ROOT.glob("examples/*.py")])


@pytest.fixture
def run(tmp_path):
    def run(code, marks, steps=None):
        notes = Notes(str(tmp_path / "notes"))
        loops = Shortening(steps, "loop", None, notes)
        names = {"_leakrepro": types.SimpleNamespace(value=notes.value, ran=notes.ran, items=loops.items)}
        names["_leakrepro"].holds = loops.holds
        exec(marked(textwrap.dedent(code).lstrip().encode(), "a.py", marks), names)
        return names, (tmp_path / "notes").read_text().splitlines()

    return run


def test_real_programs_keep_their_lines_and_lose_their_marks_again():
    assert len(PROGRAMS) > 100
    for path in PROGRAMS:
        text = marked(path.read_bytes(), path.name, EVERYTHING).decode()
        assert "_leakrepro." in text
        compile(text, path, "exec", ast.PyCF_ONLY_AST)
        assert unmarked(text) == path.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_a_file_is_marked_in_its_own_encoding(encoding):
    cookie = "# coding: latin-1\r\n" * (encoding == "latin-1")
    content = marked(f"{cookie}x = 'é'; loss = len(x)\r\n".encode(encoding), "a.py", Marks())
    names = {"_leakrepro": types.SimpleNamespace(value=lambda key, position, value, _: value + 1)}
    exec(content, names)
    assert (names["x"], names["loss"]) == ("é", 2)


def test_losses_are_noted_however_they_are_assigned(run):
    code = """
        step = lambda x: ((x / 2, "aux"), x)
        total_loss = 0
        for x in (1, 1, 3):
            (loss, aux), state = step(x)
            state, val_loss = x, -x
            total_loss += loss * 2
            other = x * 7
    """
    names, notes = run(code, Marks())
    assert names["total_loss"] == 5
    assert [note for note in notes if "total" in note] == ["loss:a.py::total_loss\t1.0", "loss:a.py::total_loss\t3.0"]
    assert {note.split("\t")[0] for note in notes} == {
        f"loss:a.py::{name}" for name in ("loss", "val_loss", "total_loss")
    }


@pytest.mark.parametrize(
    "code",
    [
        "@numba.njit\ndef f(x):\n    loss = x * 2\n",
        "@partial(jax.jit, static_argnums=0)\ndef f(x):\n    loss = x * 2\n",
        "def f(x):\n    loss = x * 2\ng = tf.function(f)\n",
        "class M:\n    def forward(self, x):\n        loss = x * 2\n",
    ],
)
def test_code_that_a_framework_compiles_is_not_marked(code):
    assert marked(code.encode(), "a.py", Marks()) == code.encode()


def test_loops_end_early_and_the_code_after_them_runs(run):
    code = """
        seen, parts, epoch = [], 0, 0
        def train(count):
            global parts
            for step in range(count):
                for part in range(3):
                    parts += 1
                seen.append(step)
        while True:
            epoch += 1
            train(8)
        trained = len(seen)
        train(8)
    """
    names, notes = run(code, Marks(loops=[4, 5, 8], step_loop=4), steps=20)
    assert (names["trained"], names["epoch"]) == (20, 3)
    assert len(names["seen"]) == 22  # A later loop gets a few steps, so that it does not divide by zero.
    assert notes == ["length:a.py:train:step\t8.0", "length:a.py:train:part\t3.0"]
    assert names["parts"] >= 3 * 21


def test_a_read_says_whether_it_ran(run):
    _, notes = run("kept = [1]\nif not kept:\n    print(kept)\nfor x in kept: y = x\n", Marks(reads=[2, 3, 4]))
    assert notes == ["ran\ta.py:2", "ran\ta.py:4"]


def test_a_summary_sees_order_and_sign_but_not_how_a_number_is_held():
    values = np.arange(1.0, 7.0)
    others = [values, values[::-1], -values, values[:5]]
    assert len({tuple(summary(array, DEPTH)) for array in others}) == len(others)
    assert summary(np.float32(0.5), DEPTH) == summary([0.5], DEPTH) == summary({"a": np.array([0.5])}, DEPTH) == [0.5]


def test_reads_leave_out_additions_and_whole_reads_leave_out_glances():
    code = "kept = []\nkept.append(1)\nkept[0] = 2\nlen(kept)\nkept[-1]\nkept[-5:]\nsum(self.kept)\nkept[i]\n"
    trees = {Path("a.py"): ast.parse(code)}
    assert sorted(line for _, line in places.reads_of(["kept"], trees)) == [4, 5, 6, 7, 8]
    assert sorted(line for _, line in places.reads_of(["kept"], trees, whole=True)) == [7, 8]


@pytest.mark.parametrize(
    "code",
    [
        "state = {'history': kept}\nsave(state)",
        "def later(rows):\n    save(rows)\nlater(kept)",
        "class Saver:\n    def __init__(self, rows): self.all = rows\n"
        "    def go(self):\n        save(self.all)\nSaver(kept)",
        "def get():\n    return kept, 1\nrows, _ = get()\nsave(rows)",
    ],
)
def test_a_read_through_another_name_is_a_read(code):
    [line] = [number for number, text in enumerate(code.splitlines(), 1) if "save(" in text]
    assert (Path("a.py"), line) in places.reads_of(["kept"], {Path("a.py"): ast.parse(code)})


def test_a_line_is_found_again_after_it_has_moved_or_been_indented():
    before, after = b"a\nfor x in y:\n    b\n", b"import gc\na\nwith z:\n    for x in y:\n        b\n"
    assert places.moved_lines(before, after, [2]) == {4}
