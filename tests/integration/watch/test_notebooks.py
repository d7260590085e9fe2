"""Notebooks, in a real kernel."""

import json
import re
import subprocess
import sys

import pytest

from leakrepro.workload.notebook import script_of_notebook
from tests.support import unwrapped
from tests.support.notebooks import MAY_FAIL, write_notebook

LIMIT = ("--memory-limit", "2GiB")
SETUP = "import time\nimport numpy as np\nimport leakrepro\nhistory = []\n!echo from a shell"
LOOP = """
%%time
for i in range(150):
    batch = np.ones(32768)
    {}
    time.sleep(0.005)
    leakrepro.step()
"""


def test_a_leak_is_named_by_its_cell_and_line_and_the_file_stays_as_it_is(cli):
    path = write_notebook(cli.folder, SETUP, "", LOOP.format("history.append(batch)"))
    before = path.read_bytes()
    done = cli("watch", "train.ipynb", "--explain", *LIMIT, "--out", "run.json")
    record = json.loads((cli.folder / "run.json").read_text())
    diagnosis = record["diagnosis"]
    assert (record["verdict"]["label"], record["steps"], diagnosis["holder"]) == ("leak", 150, "history")
    assert (diagnosis["file"], diagnosis["cell"], diagnosis["line"]) == (str(path), 3, 5)
    assert "train.ipynb, cell 3, line 5: history.append(batch)" in unwrapped(done.stderr)
    assert "ipykernel_" not in done.stderr
    assert "timed exec" not in done.stderr
    assert done.stdout.count("from a shell") == done.stdout.count("Wall time") == 1
    assert "ipykernel_" not in json.dumps(record["peak_breakdown"])
    assert "cell 3" in [frame["file"] for frame in record["allocations"][0]["frames"]]
    assert (diagnosis["allocated_file"], diagnosis["allocated_cell"]) == (str(path), 3)
    assert record["command"]["source"] == script_of_notebook(path)
    assert path.read_bytes() == before


def test_report_runs_a_notebook_and_makes_a_script_of_its_cells(cli):
    write_notebook(cli.folder, SETUP, LOOP.format("history.append(batch)"))
    cli("report", "train.ipynb", "--out", "bug")
    assert "cell 2, line 5" in (cli.folder / "bug" / "report.md").read_text()
    done = subprocess.run([sys.executable, "repro.py"], cwd=cli.folder / "bug", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "from a shell" in done.stdout


def test_check_passes_the_healthy_twin_and_compare_tells_the_two_apart(cli):
    write_notebook(cli.folder, SETUP, LOOP.format("history.append(batch)"), name="old.ipynb")
    write_notebook(cli.folder, SETUP, LOOP.format("history.append(float(batch[0]))"), name="new one.ipynb")
    assert cli.json("check", "new one.ipynb", *LIMIT)["status"] == "passed"
    comparison = cli.json("compare", "old.ipynb", "new one.ipynb", *LIMIT)
    assert [entry["record"]["verdict"]["label"] for entry in comparison["entries"]] == ["leak", "stable"]


def test_a_failing_cell_is_named_and_the_curve_so_far_is_kept(cli):
    write_notebook(cli.folder, SETUP, LOOP.format("history.append(batch)"), "1 / 0", "print('too far')")
    done = cli("watch", "--json", *LIMIT, "train.ipynb", status=1)
    record = json.loads(done.stdout)
    assert (record["outcome"], record["steps"], record["verdict"]["label"]) == ("crashed", 150, "leak")
    assert "Cell 3 failed" in record["ending"]
    assert "ZeroDivisionError" in record["ending"]
    assert 'File "cell 3", line 1' in record["traceback"]
    assert "1 / 0" in done.stderr
    assert "too far" not in done.stderr


def test_each_of_a_notebooks_traps_is_named(cli):
    write_notebook(
        cli.folder,
        "%matplotlib agg\nimport numpy as np, matplotlib.pyplot as plt\nmodels = []\nkept = np.ones(4_000_000)",
        "kept",  # a variable has it too, so it is not Out's
        "np.ones(2_000_000)",
        f"{MAY_FAIL}def train():\n    model = np.ones(3_000_000)\n    raise MemoryError\ntrain()",
        *["models.append(np.ones(500_000))"] * 3,
        "for _ in range(10):\n    plt.figure()",
    )
    record = cli.json("watch", "--explain", *LIMIT, "train.ipynb")
    traps = {trap["kind"]: trap for trap in record["traps"]}
    assert record["outcome"] == "completed"
    assert traps["outputs"]["bytes"] == pytest.approx(16e6, rel=0.05)
    assert (traps["traceback"]["bytes"], traps["traceback"]["cell"]) == (pytest.approx(24e6, rel=0.05), 4)
    assert (traps["run-again"]["name"], traps["run-again"]["count"]) == ("models", 3)
    assert traps["figures"]["count"] == 10
    said = " ".join([*record["diagnosis"]["evidence"], *record["diagnosis"]["traps"]])
    for words in ("`Out` and `_`", "last traceback, of the MemoryError in cell 4", "was run again", "open figures"):
        assert words in said


def test_the_fixes_for_the_traps_free_the_memory(cli):
    write_notebook(
        cli.folder,
        "import gc, sys, weakref\nclass Model: pass\nmodels = weakref.WeakSet()\n"
        "def build():\n    models.add(model := Model())\n    return model",
        "build()",
        f"{MAY_FAIL}def train():\n    model = build()\n    raise MemoryError\ntrain()",
        *(
            f"{fix}\ngc.collect()\nprint('alive:', len(models))"
            for fix in ("", "%xdel _2", "sys.last_traceback.tb_next = None")
        ),
    )
    printed = cli("watch", *LIMIT, "train.ipynb").stdout
    assert re.findall(r"alive: (\d)", printed) == ["2", "1", "0"]


def test_a_cell_that_is_too_large_is_named_with_its_line(cli):
    write_notebook(cli.folder, "import numpy as np", "a = np.ones(1 << 20)", "\n\nb = np.ones(1 << 50)")
    record = cli.json("watch", "--explain", *LIMIT, "train.ipynb", status=1)
    diagnosis = record["diagnosis"]
    assert (record["outcome"], record["verdict"]["label"]) == ("out-of-memory", "oversized")
    assert (diagnosis["cause"], diagnosis["cell"], diagnosis["line"]) == ("too-large", 3, 3)
    assert "ipykernel_" not in json.dumps([diagnosis, record["peak_breakdown"]])
    assert set(re.findall(r"/ipykernel_\d+/\d+\.py", json.dumps(record))) == {
        path[path.index("/ipykernel_") :] for path in record["cells"]
    }


def test_a_kernel_that_is_missing_is_a_clear_error(cli):
    write_notebook(cli.folder, "1", kernel="old-env", language="python")
    assert "asks for the kernel 'old-env'" in cli("watch", "train.ipynb", status=3).stderr
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cli.folder / "bare"], check=True)
    assert "pip install ipykernel" in cli("watch", "--python", "bare", "train.ipynb", status=3).stderr


PRINTS = "import os\nprint('from', os.environ['SITE'])\n_ = os.write(1, b'from C\\n')\n!echo from a shell"


def install_kernel(cli, argv, files=(), language="python"):
    spec = {"argv": argv, "display_name": "Lab", "language": language, "env": {"SITE": "the kernel"}}
    cli.write("jupyter/kernels/lab/kernel.json", json.dumps(spec))
    for name, text in dict(files).items():
        cli.write(f"jupyter/kernels/lab/{name}", text).chmod(0o755)
    write_notebook(
        cli.folder,
        SETUP.partition("!")[0],
        PRINTS,
        LOOP.format("history.append(batch)"),
        kernel="lab",
        language="python",
    )
    return {"JUPYTER_PATH": str(cli.folder / "jupyter"), "IPYTHONDIR": str(cli.folder / "ipython")}


START = f"{sys.executable} -m ipykernel_launcher -f"
KERNELS = {
    "a launcher beside it": (
        [f"python3.{sys.version_info[1]}", "{resource_dir}/ipykernel_start.py", "-f", "{connection_file}"],
        {"ipykernel_start.py": "from ipykernel import kernelapp\nkernelapp.launch_new_instance()"},
    ),
    "a wrapper that takes one argument": (
        ["{resource_dir}/start.sh", "{connection_file}"],
        {"start.sh": f'#!/bin/sh\n[ $# = 1 ] && {START} "$1"'},
    ),
    "a shell's command": (["sh", "-c", "exec {prefix}/bin/python -m ipykernel_launcher --f={connection_file}"], {}),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_kernel_is_started_as_jupyter_starts_it(cli, kind):
    done = cli("watch", *LIMIT, "--out", "run.json", "train.ipynb", env=install_kernel(cli, *KERNELS[kind]))
    record = json.loads((cli.folder / "run.json").read_text())
    assert (record["outcome"], record["steps"], record["verdict"]["label"]) == ("completed", 150, "leak")
    assert sorted(done.stdout.splitlines()[:3]) == ["from C", "from a shell", "from the kernel"]
    assert not list(cli.folder.rglob("history.sqlite"))


def test_a_kernel_that_cannot_run_the_notebook_is_named(cli):
    env = install_kernel(cli, ["{resource_dir}/start.sh"], {"start.sh": "#!/bin/sh\necho no such module; exit 1"})
    said = unwrapped(cli("watch", "train.ipynb", env=env, status=3).stderr)
    assert "ended before its first cell" in said
    assert "start.sh -m pip" not in said
    env = install_kernel(cli, ["R"], language="R")
    assert "is not Python's" in unwrapped(cli("watch", "train.ipynb", env=env, status=3).stderr)


@pytest.mark.parametrize("command", ["watch", "check"])
def test_a_temporary_folder_may_be_too_long_for_a_socket(cli, command):
    temporary = cli.folder / ("\N{SNOWMAN}" * 40)
    temporary.mkdir()
    write_notebook(cli.folder, SETUP, LOOP.format("pass"))
    cli(command, *LIMIT, "--timeout", "60", "train.ipynb", env={"TMPDIR": str(temporary)})
    assert not list(temporary.glob("leakrepro-*"))


def test_the_script_of_a_notebook_runs_without_ipython(tmp_path):
    path = write_notebook(
        tmp_path,
        "%matplotlib inline\n!pip install nothing\n%env SIZE=3\nimport os\ntext = '''\n%not a magic\n'''",
        "%%writefile helper.py\nVALUE = 7",
        "from __future__ import annotations\nif text:\n    %time import helper\nwords = !echo a",
        f"{MAY_FAIL}lines = '''a\nb'''\nraise ValueError",
        "%%html\n<b>hello</b>",
        "%%capture\n%%time\ndisplay([os.environ['SIZE'], helper.VALUE, words, text, lines])",
    )
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    script = script_of_notebook(path)
    done = subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["ValueError()", str(["3", 7, ["a"], "\n%not a magic\n", "a\nb"])], done.stderr
    assert "pass  # !pip install nothing" in script


def test_a_process_that_the_notebook_leaves_running_does_not_keep_the_kernel(cli):
    write_notebook(cli.folder, "import multiprocessing as mp, time\nmp.Process(target=time.sleep, args=[500]).start()")
    assert cli.json("watch", "--timeout", "90", *LIMIT, "train.ipynb")["outcome"] == "completed"
