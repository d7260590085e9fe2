"""Whose code is blamed, when the user's project and their libraries are installed in the ways that people use."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import old_python
from tests.support.explaining import assert_explain_kept_working, shown
from tests.support.package_index import wheel

CALLBACKS = """
class History:
    def __init__(self):
        self.batches = []

    def on_batch(self, batch):
        self.batches.append(batch)  # here
"""
MAIN = """
import multiprocessing, sys, time
from engine import fit
from acme.callbacks import History

def train():
    fit(History())

def main():
    if "--spawn" in sys.argv:
        worker = multiprocessing.get_context("spawn").Process(target=train)
        worker.start()
        worker.join()
    else:
        train()
"""
PROJECT = {
    "acme/__init__.py": "",
    "acme/callbacks.py": CALLBACKS,
    "acme/cli.py": MAIN,
    "acme/__main__.py": "from acme.cli import main\nif __name__ == '__main__':\n    main()\n",
}
ENGINE = """
import runpy, sys, time

def fit(callback):
    for step in range(400):
        time.sleep(0.004)
        callback.on_batch(bytearray(200_000))

class Tracker:
    def __init__(self):
        self._rows = []

    def log(self, step):
        self._rows.append(bytearray(200_000))

def launch():
    runpy.run_path(sys.argv[1], run_name="__main__")
"""
USES_TRACKER = """
import time
from engine import Tracker
tracker = Tracker()
for step in range(400):
    time.sleep(0.004)
    tracker.log(step)  # here
"""


def install(folder, *where):
    """Install the project `acme-trainer` and the library `engine` with a real installer."""
    wheels = [
        wheel("acme_trainer", "1.0", modules=PROJECT, commands=["acme-train = acme.cli:main"]),
        wheel("engine", "2.1", ENGINE, commands=["engine-launch = engine:launch"]),
    ]
    for name, content in wheels:
        (folder / name).write_bytes(content)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    options = ["--quiet", "--offline", "--no-cache", "--no-config", "--python", folder / "venv/bin/python"]
    subprocess.run([find_uv_bin(), "pip", "install", *options, *where, *dict(wheels)], cwd=folder, check=True)


def explain(cli, *arguments, **options):
    record = cli.json("watch", "--explain", "--memory-limit", "1GiB", *arguments, **options)
    assert_explain_kept_working(record)
    return record


def assert_line(record, file):
    diagnosis = record["diagnosis"]
    assert (diagnosis["file"] or "").endswith(file), (record["verdict"], diagnosis)
    assert diagnosis["code"].endswith("# here")


@pytest.mark.parametrize(
    "command",
    [["venv/bin/acme-train"], ["venv/bin/python", "-m", "acme"], ["venv/bin/acme-train", "--spawn"]],
    ids=" ".join,
)
def test_the_package_that_provides_the_command_is_the_users(cli, command):
    install(cli.folder)
    record = explain(cli, "--", *command)
    assert_line(record, "site-packages/acme/callbacks.py")
    assert [(own["name"], own["modules"]) for own in record["own_packages"]] == [("acme-trainer", ["acme"])]
    assert "newest release" not in record["diagnosis"]["fix"]


def test_a_package_that_a_script_imports_is_a_library_until_it_is_named(cli):
    install(cli.folder)
    cli.write("train.py", "from acme.cli import main\nmain()\n")
    record = explain(cli, "--", "venv/bin/python", "train.py")
    assert (record["own_packages"], record["diagnosis"]["library"]) == ([], "acme_trainer")
    assert "--mine acme_trainer" in " ".join(shown(cli, record).split())
    assert_line(explain(cli, "--mine", "acme", "--", "venv/bin/python", "train.py"), "acme/callbacks.py")


def test_a_mistyped_name_is_pointed_out(cli):
    install(cli.folder)
    record = cli.json("watch", "--mine", "acme-traner", "--", "venv/bin/python", "-c", "pass")
    assert any("Did you mean acme-trainer?" in warning for warning in record["warnings"])


def test_a_package_that_only_launches_the_users_script_is_a_library(cli):
    install(cli.folder)
    cli.write("train.py", USES_TRACKER)
    record = explain(cli, "--", "venv/bin/engine-launch", "train.py")
    assert_line(record, "train.py")
    assert (record["own_packages"], record["diagnosis"]["library"]) == ([], "engine")


@pytest.mark.parametrize("version", ["this", "3.7"])
def test_libraries_in_a_folder_on_pythonpath_are_not_the_users(cli, version):
    python = sys.executable if version == "this" else old_python(version) or pytest.skip("needs Python 3.7")
    install(cli.folder, "--target", "vendor")
    cli.write("train.py", USES_TRACKER)
    record = explain(cli, "--env", "PYTHONPATH=vendor", "--", python, "train.py")
    assert_line(record, "train.py")
    assert (record["diagnosis"]["library"], record["diagnosis"]["library_version"]) == ("engine", "2.1")


MANY_LINES = """
import time
def featurize(size):
    total = 0
    for number in range(150_000):
        total += number % 7
    return [bytearray(size) for _ in range(4)]

def batches():
    for _ in range(400):  # A busy machine needs time for a second trace.
        yield featurize(200_000)

class Model:
    def __init__(self):
        self.seen = []

    def training_step(self, batch):
        self.seen.append(batch)  # here

def fit(model, loader):
    hooks = [model.training_step]
    for step, batch in enumerate(loader):
        hooks[0](batch)
        time.sleep(0.02)

fit(Model(), batches())
"""


@pytest.mark.parametrize("version", ["this", "3.14"])
def test_the_line_is_found_in_a_step_with_more_lines_than_can_be_followed(cli, version):
    python = sys.executable if version == "this" else old_python(version) or pytest.skip("needs Python 3.14")
    assert_line(explain(cli, "--", python, cli.write("train.py", MANY_LINES)), "train.py")
