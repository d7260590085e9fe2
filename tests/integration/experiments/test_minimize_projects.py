"""`minimize` on packages, console scripts, and programs that need files."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import unwrapped
from tests.support.projects import FILES, PASSWORD, contents, set_up

MINIMIZE = ["minimize", "--memory-limit=1GiB", "--unprotected"]
HYDRA = """
    import time
    import hydra

    @hydra.main(version_base="1.1", config_path="../conf", config_name="config")
    def main(cfg):
        open("loss.txt", "w").close()
        history = []
        for step in range(100):
            history.append(b"x" * cfg.data.size)
            time.sleep(0.02)

    main()
"""


def minimize(cli, project, *options):
    out = cli.folder / "out/small.py"
    return cli.json(*MINIMIZE, f"--out={out}", *options, "--", *project.command, cwd=project.cwd, env=project.env)


def afresh(cli):
    """The diagnosis of the result, once it has been moved to a new folder."""
    shutil.move(cli.folder / "out", cli.folder / "moved")
    return cli.json("watch", "--explain", "--memory-limit=1GiB", "--", sys.executable, "moved/small.py")["diagnosis"]


@pytest.mark.parametrize("how", ["src", "installed"])
def test_a_package_shrinks_to_one_script(cli, how):
    project = set_up(cli.folder, how)
    before = contents(project.code), contents(project.cwd)
    result = minimize(cli, project)
    script = (cli.folder / "out/small.py").read_text()
    assert (contents(project.code), contents(project.cwd)) == before
    assert (result["files"], result["confirming_runs"], "acme" in script) == ([], 2, False), script
    assert result["lines_after"] <= 12 < result["lines_before"], script
    assert afresh(cli)["holder"] == "history.batches"


@pytest.mark.parametrize("how", ["folder", "editable", "installed"])
def test_with_no_time_to_shrink_the_result_still_runs_without_the_project(cli, how):
    # The callback's module is found by its name, so the modules cannot be joined.
    late = "import importlib\nHistory = importlib.import_module('.callbacks', 'acme').History"
    files = FILES | {"acme/cli.py": FILES["acme/cli.py"].replace("from .callbacks import History", late)}
    project = set_up(cli.folder, how, files)
    result = minimize(cli, project, "--time-budget=1s")
    (project.code / "acme").rename(project.code / "gone")
    saved = contents(cli.folder / "out")
    assert (result["stop"], result["confirming_runs"]) == ("out-of-time", 2)
    assert {"callbacks.py", "defaults.ini"} == {path.name for path in saved} & {
        "callbacks.py", "defaults.ini", "production.ini", "unused.py",
    }  # fmt: skip
    assert not [path for path, content in saved.items() if PASSWORD.encode() in content]
    assert b"acme-trainer==" not in saved[cli.folder / "out/small.py"]

    cli.in_process("report", "--out=bug")
    done = subprocess.run([sys.executable, "-I", "-S", "repro.py"], cwd=cli.folder / "bug", capture_output=True)
    assert b"\nResult: LEAK." in done.stdout, done.stderr
    assert afresh(cli)["code"] == "self.batches.append(batch)"


def test_the_statement_is_cut_out_of_a_project_that_is_too_large_to_join(cli):
    callbacks = FILES["acme/callbacks.py"].replace("append(batch)", "append(b'p' * len(batch))")
    tables = "".join(f"SIZE_{number} = {number}\n" for number in range(2500))
    project = set_up(cli.folder, "installed", FILES | {"acme/callbacks.py": callbacks, "acme/__init__.py": tables})
    result = minimize(cli, project)
    assert (result["files"], result["confirming_runs"]) == ([], 2)
    assert "callbacks.py:7" in result["notes"][0]
    assert result["lines_after"] <= 12
    assert afresh(cli)["holder"].endswith("batches")


def test_a_hydra_script_keeps_the_configuration_that_it_reads(cli):
    pytest.importorskip("hydra", reason="hydra-core is not installed")
    cli.write("project/src/train.py", HYDRA)
    cli.write("project/conf/config.yaml", f"defaults:\n  - data: small\n  - _self_\ndb_password: {PASSWORD}\n")
    cli.write("project/conf/data/small.yaml", "size: 400000\n")
    cli.write("project/conf/data/large.yaml", "size: 9\n")
    project, before = cli.folder / "project", contents(cli.folder / "project")
    arguments = [*MINIMIZE, "--time-budget=1s", "--out=../out/small.py", "--", sys.executable, "src/train.py"]
    result = cli.json(*arguments, cwd=project)
    assert contents(project) == before
    assert result["files"] == [f"../out/small_files/conf/{name}.yaml" for name in ("config", "data/small")]
    assert PASSWORD not in (cli.folder / "out/small_files/conf/config.yaml").read_text()
    shutil.rmtree(project)
    assert afresh(cli)["holder"] == "history"


def test_data_is_named_but_not_saved_and_a_folder_that_it_writes_in_is_made(cli):
    source = """
        import time
        rows, kept = open("data/customers.csv").read(), []
        open("logs/run.txt", "w").close()
        for step in range(150):
            kept.append(rows * 50_000)
            time.sleep(0.01)
    """
    cli.write("train.py", source)
    data = cli.write("data/customers.csv", "Ada\n")
    (cli.folder / "logs").mkdir()
    result = cli.json(*MINIMIZE, "--time-budget=1s", "--", sys.executable, "train.py")
    assert os.listdir(cli.folder / "small_files/data") == []
    assert (result["confirming_runs"], "data/customers.csv" in result["notes"][0]) == (2, True)
    shutil.copy(data, cli.folder / "small_files/data")
    subprocess.run([sys.executable, "small.py"], cwd=cli.folder, check=True)
    assert (os.listdir(cli.folder / "logs"), os.listdir(cli.folder / "small_files/logs")) == ([], ["run.txt"])


def test_a_leak_that_never_shows_again_still_gives_a_script_and_says_so(cli):
    source = """
        import os, sys, time
        kept, is_original = [], sys.argv[0].endswith("train.py")
        for step in range(100):
            kept.append(b"x" * 200_000 * is_original)
            time.sleep(0.01)
    """
    cli.write("train.py", source)
    done = cli(*MINIMIZE, "--time-budget=1s", "--", sys.executable, "train.py", status=3)
    assert "No fresh run of this script has shown the leak" in unwrapped(done.stdout)
    assert "kept.append" in (cli.folder / "small.py").read_text()


def test_files_that_are_only_looked_for_are_copied_or_empty_and_nothing_is_linked(cli):
    source = """
        import glob, os, time
        assert os.path.exists("configs/train.yaml") and os.path.isdir("results") and glob.glob("data/*.csv")
        kept, login = [], open(".env").read()
        for step in range(150):
            kept.append(b"x" * 200_000)
            time.sleep(0.01)
    """
    cli.write("train.py", source)
    cli.write("configs/train.yaml", f"size: 3\napi_key: {PASSWORD}\n")
    for name in (".env", "data/customers.csv", "configs/other.yaml", "notes/plan.md", "unused.py"):
        cli.write(name, PASSWORD)
    (cli.folder / "results").mkdir()
    result = cli.json(*MINIMIZE, "--time-budget=1s", "--", sys.executable, "train.py")
    folder = cli.folder / "small_files"
    assert result["confirming_runs"] == 2
    assert sorted(result["files"]) == [f"small_files/{n}" for n in (".env", "configs/train.yaml", "data/customers.csv")]
    assert "size: 3" in (folder / "configs/train.yaml").read_text()
    assert not [path for path in folder.rglob("*") if path.is_symlink()]
    assert not [path for path, content in contents(folder).items() if PASSWORD.encode() in content]


def test_a_made_up_key_does_not_turn_the_leak_into_a_cache(cli):
    # In so few steps the page never changes and the other parts repeat, so only the longer run shows the limit.
    source = """
        import time
        seen = {}
        def rows():
            number = 0
            while True:
                tens, ones = divmod(number, 12)
                yield (tens + ones) % 12, ones, tens // 12
                number += 1
        for step, (row, column, page) in zip(range(100), rows()):
            seen[row, column, page] = b"x" * (200_000 + row)
            time.sleep(0.01)
    """
    cli.write("train.py", source)
    result = cli.json(*MINIMIZE, "--time-budget=15s", "--", sys.executable, "train.py")
    script = (cli.folder / "small.py").read_text()
    longer, variables = re.sub(r"(range\(|\), )\d+\)(?=.*:\n)", r"\g<1>1000)", script).replace("200000", "1"), {}
    exec(longer.replace("time.sleep", "float"), variables)
    assert (result["confirming_runs"], len(variables["seen"])) == (2, 1000), script
