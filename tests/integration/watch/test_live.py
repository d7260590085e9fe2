"""`leakrepro.measure()` and `%%leakrepro`."""

import json
import sys
import textwrap

import nbclient
import nbformat
import pytest

import leakrepro
from tests.support import ROOT
from tests.support.live import TRACES, run_python

TRAIN = """
import time
import leakrepro

history = []

def train(leaks):
    for _ in range(120):
        batch = bytearray(256 << 10)
        history.append(batch if leaks else None)
        time.sleep(0.005)
        leakrepro.step()
"""
LINE = 10


def test_a_block_gets_its_verdict_and_an_exception_passes_through(cli):
    program = """
        import json
        with leakrepro.measure() as healthy:
            train(False)
        try:
            with leakrepro.measure() as leaking:
                train(True)
                raise KeyError("mine")
        except KeyError as error:
            leaking.save("run.json")
            print(json.dumps([healthy.verdict.label, healthy.record.steps, error.args[0], error.__context__]))
    """
    assert run_python(cli, TRAIN + textwrap.dedent(program)) == ["stable", 120, "mine", None]
    run = leakrepro.load(cli.folder / "run.json")
    assert (run.verdict.label, run.record.outcome, run.record.steps) == ("leak", "crashed", 120)
    assert run.verdict.bytes_per_step == pytest.approx(256 << 10, rel=0.05)
    assert (run.diagnosis.holder, run.diagnosis.line) == ("history", LINE - 1)
    assert "history.append" in cli.in_process("show", "run.json").stdout


@pytest.mark.framework
def test_no_thread_hook_or_reference_is_left(cli):
    program = """
        import gc, http.server, json, weakref, leakrepro, torch

        def hooks():
            return [dict(vars(http.server.BaseHTTPRequestHandler))]

        def train(model):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for batch in torch.utils.data.DataLoader(torch.ones(60, 8)):
                model(batch).sum().backward()
                optimizer.step()

        torch.set_num_threads(1)
        train(torch.nn.Linear(8, 1))
        leakrepro.Run
        before, hooked, model = traces(), hooks(), torch.nn.Linear(8, 1)
        with leakrepro.measure() as run:
            train(model)
            was_hooked = hooks() != hooked
        after, alive = traces(), weakref.ref(model)
        del model
        gc.collect()
        followed = "followed" in [sample.method for sample in run.record.peak_samples]
        print(json.dumps([before, after, was_hooked, hooks() == hooked, alive() is None, followed, run.record.steps]))
    """
    before, after, *rest = run_python(cli, TRACES + textwrap.dedent(program))
    assert after == before
    assert rest == [True, True, True, True, 60]


def test_the_program_has_no_child_to_wait_for(cli):
    program = """
        import leakrepro, os
        with leakrepro.measure():
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                print("true")
    """
    assert run_python(cli, program) is True


def test_the_block_ends_even_if_the_program_has_closed_the_probes_files(cli):
    program = """
        import os
        with leakrepro.measure(explain=False) as run:
            train(False)
            os.closerange(200, 300)
        print(run.record.steps)
    """
    assert run_python(cli, TRAIN + textwrap.dedent(program)) > 0


def test_under_watch_both_see_the_leak(cli):
    cli.write("program.py", f"{TRAIN}\nwith leakrepro.measure() as run:\n    train(True)\nrun.save('inner.json')")
    command = ("--", sys.executable, "program.py")
    outer = cli.json("watch", "--explain", "--memory-limit", "1GiB", *command, env={"PYTHONPATH": str(ROOT)})
    inner = json.loads((cli.folder / "inner.json").read_text())
    for record in (outer, inner):
        assert (record["verdict"]["label"], record["steps"], record["diagnosis"]["holder"]) == ("leak", 120, "history")
    assert outer.keys() == inner.keys()
    assert outer["processes"] == []  # the inner supervisor is not the program's


def test_the_magic_measures_a_cell_and_draws_its_curve(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = [
        f"%load_ext leakrepro{TRAIN}",
        "%%leakrepro healthy --no-explain\ntrain(False)\n6 * 7",
        "%%leakrepro run\ntrain(True)\nraise ValueError('mine')",
        "print(healthy.verdict.label, run.verdict.label, run.diagnosis.holder, run.diagnosis.cell, run.diagnosis.line)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path, allow_errors=True, timeout=300, startup_timeout=300)
    _, (_, value), (shown, error), (printed,) = (cell.outputs for cell in notebook.cells)
    assert value.data["text/plain"] == "42"
    assert (error.ename, error.evalue) == ("ValueError", "mine")
    assert "data:image/png;base64," in shown.data["text/html"]
    assert f"cell 1, line {LINE}: history.append" in shown.data["text/html"]
    assert shown.data["text/plain"].startswith("Cell 3\n")
    assert printed.text == f"stable leak history 1 {LINE}\n"


def test_importing_leakrepro_loads_nothing_else(cli):
    program = "import json, sys\nbefore = set(sys.modules)\nimport leakrepro\n"
    assert run_python(cli, f"{program}print(json.dumps(list(set(sys.modules) - before)))") == ["leakrepro"]
