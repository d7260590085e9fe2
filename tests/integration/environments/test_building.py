"""Environments that are built from a made-up package index."""

import json
import os
import resource
import signal
import sys
from datetime import date
from pathlib import Path

import pytest

from leakrepro.catalog.scenario import find_scenario
from leakrepro.catalog.selection import select
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.runner.envs import cache
from leakrepro.runner.envs.indexes import configured_indexes, pip_settings
from leakrepro.runner.envs.pythons import choose_python, describe_python
from leakrepro.units import MIB
from leakrepro.workload.environments import interpreter_for_command, interpreter_for_scenario
from leakrepro.workload.options import Options
from tests.support import unwrapped, wait_until
from tests.support.package_index import assert_no_secret, wheel

RUNNING = "{}.{}".format(*sys.version_info)

SCENARIO = """
    # /// script
    # dependencies = ["tinynet"]
    # [tool.leakrepro]
    # steps = 5
    # [tool.leakrepro.reported]
    # versions = {{ tinynet = "{reported}" }}
    # date = 2020-03-01
    # nearest = {{ versions = {{ tinynet = "1.0" }} }}
    # ///
    import tinynet

    def run(probe):
        for _ in probe.steps():
            pass
"""


@pytest.fixture
def toy(cli, index):
    index.publish("tinymath", "1.0", "2020-01-01")
    index.publish("tinymath", "2.0", "2021-01-01")
    index.publish("tinynet", "1.0", "2020-02-01", requires=["tinymath"])
    index.publish("tinynet", "1.1", "2024-02-01", requires=["tinymath"], yanked=True)
    index.publish("tinynet", "2.0", "2021-02-01", requires=["tinymath"])
    return cli.write("toy.py", SCENARIO.format(reported="1.1"))


def built_for(scenario, **options):
    return interpreter_for_scenario(select(find_scenario(str(scenario))), Options(**options)).built


def test_a_run_records_every_resolved_version_and_no_credential(cli, toy, index):
    result = cli("run", toy, "--with", "tinynet==1.0", "--as-of", "2020-06-01", "--json")
    record = json.loads(result.stdout)
    assert record["built_environment"]["packages"] == record["packages"] == {"tinymath": "1.0", "tinynet": "1.0"}
    assert record["built_environment"]["flags"] == ["--with", "tinynet==1.0", "--as-of", "2020-06-01"]
    assert "Building an environment" in result.stderr
    assert record["warnings"] == []
    assert_no_secret(result.stdout, result.stderr, *(p.read_text() for p in cache.cache_dir().glob("*/*.*")))

    index.requests.clear()
    again = cli("run", toy, "--with", "tinynet==1.0", "--as-of", "2020-06-01")
    assert index.requests == []
    assert "dependencies as of 2020-06-01" in unwrapped(again.stdout)


@pytest.mark.parametrize(
    ("options", "tinynet", "tinymath"),
    [
        ({"isolated": True}, "2.0", "2.0"),
        ({"python": RUNNING}, "2.0", "2.0"),
        ({"as_of": date(2021, 1, 1)}, "1.0", "2.0"),
        ({"requirements": ["tinymath<2"]}, "2.0", "1.0"),
        ({"as_reported": True}, "1.1", "1.0"),  # yanked, and uploaded after the date
        ({"as_reported": True, "requirements": ["tinynet==2.0"]}, "2.0", "1.0"),
    ],
)
def test_options_choose_the_releases(toy, options, tinynet, tinymath):
    built = built_for(toy, **options)
    assert built.packages == {"tinymath": tinymath, "tinynet": tinynet}
    assert not built.nearest
    assert not built.layered


@pytest.mark.parametrize("reported", ["0.9b1", "1.0 nightly"])
def test_the_nearest_release_stands_in_and_says_so(cli, toy, index, reported):
    cli.write("toy.py", SCENARIO.format(reported=reported))
    built = built_for(toy, as_reported=True)
    assert built.nearest
    assert built.packages["tinynet"] == "1.0"
    assert f"tinynet {reported} cannot be installed" in built.description
    index.down = True
    assert built_for(toy, as_reported=True) == built


def test_an_unreachable_index_is_no_reason_to_use_the_nearest_release(cli, toy, index):
    index.down = True
    error = cli("run", toy, "--as-reported", status=3).stderr
    assert "cannot be reached" in error
    assert "stands in" not in error
    assert_no_secret(error)
    assert cache.folders() == []
    index.down = False
    assert not built_for(toy, as_reported=True).nearest


def test_a_wrong_password_is_not_taken_for_a_missing_release(toy, index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("someone", "nobody"))
    with pytest.raises(CannotMeasureError, match="credentials") as caught:
        built_for(toy, isolated=True)
    assert_no_secret(caught.value.detail)


@pytest.mark.parametrize("requirement", ["tinynet==7", "tinynot"])
def test_an_unknown_release_is_named(toy, requirement):
    with pytest.raises(BadInputError, match=f"Cannot install .*{requirement}.*Check the names and versions"):
        built_for(toy, requirements=[requirement])
    assert cache.folders() == []


def test_a_full_disk_leaves_the_cache_usable(cli, toy, index):
    index.publish("tinynet", "3.0", "2022-01-01", code="#" * MIB)

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB // 4, MIB // 4))

    assert "The disk is full" in cli("run", toy, "--isolated", status=3, preexec_fn=small_files_only).stderr
    assert cache.folders() == []
    assert built_for(toy, isolated=True).packages["tinynet"] == "3.0"


def start_and_stall(cli, toy, index, **popen):
    index.downloads_allowed.clear()
    process = cli.start("run", toy, "--isolated", "--json", **popen)
    wait_until(lambda: any(name.endswith(".whl") for name in index.requests))
    return process


def test_two_runs_at_once_build_once_and_are_not_pruned(cli, toy, index):
    with start_and_stall(cli, toy, index) as first, cli.start("run", toy, "--isolated", "--json") as second:
        try:
            assert "Waiting for another run" in second.stderr.readline()
            pruned = json.loads(cli("env", "prune", "--json").stdout)
        finally:
            index.downloads_allowed.set()
        outputs = [process.communicate() for process in (first, second)]
    assert (len(pruned["removed"]), len(pruned["in_use"])) == (0, 1)
    assert [json.loads(stdout)["outcome"] for stdout, _ in outputs] == ["completed", "completed"]
    assert ["Building" in stderr for _, stderr in outputs] == [True, False]


@pytest.mark.parametrize(("number", "left"), [(signal.SIGKILL, 1), (signal.SIGINT, 0)])
def test_a_half_built_environment_is_never_used(cli, toy, index, number, left):
    with start_and_stall(cli, toy, index, start_new_session=True) as process:
        os.killpg(process.pid, number)
    index.downloads_allowed.set()
    assert [cache.describe(folder).environment for folder in cache.folders()] == [None] * left
    assert built_for(toy, isolated=True).packages == {"tinymath": "2.0", "tinynet": "2.0"}


def test_list_and_prune(cli, toy):
    assert "No environment" in cli("env", "list").stdout
    cli("run", toy, "--isolated")
    cli("run", toy, "--as-reported")
    listed = json.loads(cli("env", "list", "--json").stdout)["environments"]
    assert all(environment["bytes"] > 1000 for environment in listed)
    assert "tinynet==1.1" in cli("env", "list", env={"COLUMNS": "60"}).stdout
    assert "no environment '../runs'" in cli("env", "prune", "../runs", status=2).stderr
    os.utime(Path(listed[0]["path"], "leakrepro.json"), (0, 0))
    assert "Removed 1 environment" in cli("env", "prune", "--unused-days", 30).stdout
    assert cache.folders() == [Path(listed[1]["path"])]
    cli("env", "prune")
    assert cache.folders() == []


def test_current_releases_are_looked_up_again_the_next_day(cli, toy, index):
    cli("run", toy, "--isolated")
    (today,) = cache.folders()
    today.rename(today.with_name(f"{today.name[:-8]}20200101"))
    index.publish("tinynet", "3.0", "2022-01-01")
    index.down = True
    assert "from an earlier day" in cli.json("run", toy, "--isolated")["built_environment"]["description"]
    index.down = False
    assert built_for(toy, isolated=True).packages["tinynet"] == "3.0"
    assert cache.folders() == [today]


def test_with_goes_in_front_of_the_packages_of_a_workload_that_declares_none(cli, index):
    index.publish("packaging", "0.1", "2020-01-01")
    source = "import packaging, msgspec\nassert packaging.__version__ == '0.1'\ndef run(probe):\n    probe.step()"
    scenario = cli.write("own.py", source)
    record = cli.json("run", scenario, "--with", "packaging")
    assert record["built_environment"]["layered"]
    assert record["packages"]["packaging"] == "0.1"
    assert "msgspec" in cli("run", scenario, "--with", "packaging", "--isolated", status=3).stderr


def test_a_run_that_saw_other_releases_says_so(cli, toy):
    cli.write("own/tinynet-9.0.dist-info/METADATA", "")
    record = cli.json("run", toy, "--isolated", "--env", f"PYTHONPATH={cli.folder / 'own'}")
    assert "It saw: tinynet 9.0." in record["warnings"][-1]


def test_pip_s_files_name_extra_indexes_folders_and_constraints(cli, toy, index, monkeypatch):
    extra, links = cli.folder / "extra", cli.folder / "links"
    for folder, (filename, content) in {
        extra / "tinynet": wheel("tinynet", "1.5", requires=["tinymath", "tinyio"]),
        links: wheel("tinyio", "1.0"),
    }.items():
        cli.write(folder / "index.html", f'<a href="{filename}">{filename}</a>')
        (folder / filename).write_bytes(content)
    settings = f"""
        [global]
        extra-index-url =
            {extra.as_uri()}
            {extra.as_uri()}-gone
        find_links = {links}
        no-index = no
        [install]
        constraint = {cli.write("constraints.txt", "tinynet<2")}
    """
    monkeypatch.setattr("leakrepro.runner.envs.indexes._pip_files", lambda: [cli.write("pip.conf", settings)])
    assert built_for(toy, isolated=True).packages == {"tinyio": "1.0", "tinymath": "2.0", "tinynet": "1.5"}
    with pytest.raises(BadInputError, match="constrain these packages"):
        built_for(toy, requirements=["tinynet==2.0"])


def test_pip_s_variables_override_its_file_and_uv_s_override_both(cli, index, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(cli.write("pip.conf", "[global]\nindex-url = x\nretries = 9\npre = 1")))
    assert pip_settings().items() >= {"index-url": index.url, "retries": "0", "pre": "1"}.items()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/for-uv")
    assert configured_indexes().urls == [f"{index.url}/for-uv"]


def test_an_override_in_uv_s_settings_cannot_pass_for_the_release_asked_for(cli, toy, monkeypatch):
    monkeypatch.setenv("UV_OVERRIDE", str(cli.write("override.txt", "tinynet==2.0")))
    with pytest.raises(CannotMeasureError, match=r"installed 2\.0 for tinynet==1\.0"):
        built_for(toy, requirements=["tinynet==1.0"])


def test_a_command_takes_its_script_s_dependencies_and_cannot_bypass_the_environment(cli, toy):
    options = Options(requirements=["tinymath==1.0"])
    built = interpreter_for_command(["python", "toy.py"], options, cli.folder).built
    assert built.packages == {"tinymath": "1.0", "tinynet": "2.0"}
    launcher = cli.write("launcher", f"#!{sys.executable}\n")
    launcher.chmod(0o755)
    for program in (sys.executable, "./launcher"):
        with pytest.raises(BadInputError, match="would not use the built environment"):
            interpreter_for_command([program, "toy.py"], options, cli.folder)


@pytest.mark.parametrize(
    "folder", ["path", ".pyenv/versions/x/bin", "miniconda3/envs/x/bin", ".local/share/uv/python/x/bin"]
)
def test_interpreters_are_found_past_a_broken_shim(cli, monkeypatch, folder):
    for name in ("PYENV_ROOT", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(cli.folder))
    monkeypatch.setenv("PATH", f"{cli.folder / 'shims'}:{cli.folder / 'path'}")
    with pytest.raises(CannotMeasureError, match=r"no Python 3\.33") as caught:
        choose_python("3.33")
    assert "uv python install 3.33" in caught.value.detail
    cli.write("shims/python3.33", "#!/bin/sh\nexit 127").chmod(0o755)
    cli.write(f"{folder}/python3.33", """#!/bin/sh\necho '["found", "3.33.1", []]'""").chmod(0o755)
    assert choose_python("3.33").path == choose_python(">3.32").path == "found"
    assert choose_python(">=3.7") == describe_python(sys.executable)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": "2.7"}, "Use 3.7"),
        ({"python": ">=x"}, "not a version"),
        ({"requirements": ["numpy=2"]}, "not a requirement"),
        ({"requirements": ["--index-url=x"]}, "not a requirement"),
        ({"requirements": ["requirements.txt"]}, "is a file"),
        ({"as_reported": True}, "declares no reporter's versions"),
        ({"as_of": date(2020, 1, 1)}, "no packages to date"),
    ],
)
def test_bad_options_are_refused_before_anything_is_built(cli, index, options, message):
    with pytest.raises(BadInputError, match=message):
        built_for(cli.write("bare.py", "def run(probe): pass"), **options)
    assert cache.folders() == []
