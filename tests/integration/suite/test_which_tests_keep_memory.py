"""`pytest --leakrepro`, on the suites in tests/programs/suite."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from leakrepro.units import MIB
from tests.support import ROOT, unwrapped

PROGRAMS = ROOT / "tests" / "programs" / "suite"
XDIST = ("-p", "xdist.plugin", "-n")
ENDING = """
    import os, signal, pytest

    @pytest.fixture(scope="session")
    def rows():
        yield []
        open("torn down", "w").close()

    def test_keeps(rows):
        rows.append(bytes(5 << 20))

    def test_ends():
        data = bytes(20 << 20)
        {}

    def test_last():
        pass
"""


@pytest.fixture
def run(cli):
    shutil.copytree(PROGRAMS, cli.folder, dirs_exist_ok=True)

    def run(*arguments, status=0, path=(), meanwhile=lambda process: None):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "leakrepro.pytest_plugin", *arguments]
        paths = os.pathsep.join(map(str, [*path, ROOT]))
        environment = os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "80"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=cli.folder, env=environment, start_new_session=True, **pipes) as process:
            meanwhile(process)
            output = process.communicate()[0]
        assert process.returncode == status, output[-6000:]
        return output

    return run


@pytest.fixture
def measure(cli, run):
    def measure(*arguments, **options):
        output = run("--leakrepro-json=kept.json", *arguments, **options)
        return json.loads((cli.folder / "kept.json").read_text()) | {"output": output}

    return measure


def marked_line(found):
    """The name in the comment at the end of the line that was blamed."""
    with open(found["file"]) as file:
        return file.read().splitlines()[found["line"] - 1].partition("# line: ")[2]


def by_name(result):
    tests = {test["id"].rpartition("::test_")[2]: test for test in result["tests"]}
    return {name: (test["kept_bytes"] / MIB, test["holder"], marked_line(test)) for name, test in tests.items()}


def about(size):
    return pytest.approx(size, rel=0.03)


def test_each_kind_of_leak_has_its_size_holder_and_line(measure):
    result = measure("leaking.py")
    assert by_name(result) == {
        "small_objects": (pytest.approx(33, rel=0.5), "shop.HISTORY", "record"),
        "global": (about(30), "leaking.KEPT", "global"),
        "through_the_package": (about(25), "shop.HISTORY", "record"),
        "native": (about(20), None, "decode"),
        "session_fixture": (about(15), "database['orders']", "session_fixture"),
        "cached_method": (about(12), "shop.Scorer.score", "score"),
        "cache_with_no_limit": (pytest.approx(11, rel=0.3), "shop._responses", "respond"),
        "list_in_a_dict": (about(9), "shop.SESSIONS", "log_in"),
        "handler": (about(8), "logging.Logger.manager.loggerDict['shop.orders'].handlers", "handler"),
        "variable": (about(7), "leaking.LATEST", "variable"),
        "function_fixture": (about(6), "leaking.KEPT", "registered"),
        "thread": (about(5), "batch", "thread"),
        "attribute": (about(4), "self.data", "attribute"),
        "resized[0]": (about(3), "leaking.LOG", "resized"),
        "resized[1]": (about(3), "leaking.LOG", "resized"),
    }
    sizes = [test["kept_bytes"] for test in result["tests"]]
    assert sizes == sorted(sizes, reverse=True)
    (spread,) = result["lines"]
    assert (spread["holder"], marked_line(spread)) == ("leaking.KEPT", "a_little")
    assert spread["kept_bytes"] == pytest.approx(2.5 * MIB, rel=0.4)
    assert max(map(len, result["output"].splitlines())) <= 80


def test_a_healthy_suite_keeps_nothing_and_ends_as_it_does_alone(run, measure):
    result = measure("healthy.py", "--leakrepro-limit=1MiB")
    assert (result["tests"], result["lines"], result["problems"]) == ([], [], [])
    assert {entry["reason"] for entry in result["not_counted"]} >= {"import", "cache", "replaced", "pytest"}
    for output in (result["output"], run("healthy.py")):
        assert output.splitlines()[-1].startswith("18 passed, 1 xfailed, 1 warning in")


@pytest.mark.framework
def test_buffers_of_arrays_and_tensors_count_and_work_buffers_do_not(measure):
    found = {name: test for name, test in by_name(measure("tensors.py")).items() if test[0] > 1}
    assert found == {
        "view": (about(30), "tensors.VIEWS", "view"),
        "tensor": (about(20), "tensors.TENSORS", "tensor"),
        "graph": (about(10), "tensors.LOSSES", "graph"),
    }


@pytest.mark.parametrize("workers", [(), (*XDIST, "2")], ids=["alone", "xdist"])
def test_the_limit_fails_a_test_once_everywhere(cli, run, workers):
    chosen = ("leaking.py", "-k", "global or native or variable")
    output = run(*chosen, *workers, "--leakrepro-limit=10MiB", "--junitxml=results.xml", status=1)
    assert output.splitlines()[-1].startswith("2 failed, 1 passed")
    (suite,) = ElementTree.parse(cli.folder / "results.xml").iter("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    cases = sorted((case.get("name"), [part.tag for part in case]) for case in suite)
    assert cases == [("test_global", ["failure"]), ("test_native", ["failure"]), ("test_variable", [])]
    assert "It keeps 30.0 MiB, over --leakrepro-limit 10MiB. held by leaking.KEPT leaking.py:" in unwrapped(output)
    assert run("leaking.py", "--lf").splitlines()[-1].startswith("2 passed")


@pytest.mark.parametrize(
    ("ending", "options", "status", "kept"),
    [
        ("assert not data", ("-x",), 1, {"test_keeps": 5}),
        ("os.kill(os.getpid(), signal.SIGINT)", (), 2, {"test_keeps": 5, "test_ends": None}),
        ("os._exit(1)", (*XDIST, "1"), 1, {"test_keeps": None, "test_ends": None}),
    ],
    ids=["first failure", "Ctrl-C", "crashed worker"],
)
def test_a_run_that_is_cut_short_reports_what_it_could_measure(cli, measure, ending, options, status, kept):
    cli.write("ending.py", ENDING.format(ending))
    tests = measure("ending.py", *options, status=status)["tests"]
    assert {test["id"].partition("::")[2]: test["kept_bytes"] and test["kept_bytes"] // MIB for test in tests} == kept
    assert (cli.folder / "torn down").exists() == ("exit" not in ending)


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_under_xdist_waits_for_the_workers_until_it_is_pressed_again(cli, measure, presses):
    cli.write("ending.py", ENDING.format("open('running', 'w').close(); signal.pause()"))
    if presses == 2:
        stalling = """
            import signal
            from leakrepro.suite.survey import Survey

            Survey.finish = lambda *_: (open("searching", "w").close(), signal.pause())
        """
        cli.write("conftest.py", stalling)

    def press(process):
        for name in ("running", "searching")[:presses]:
            while not (cli.folder / name).exists() and process.poll() is None:
                time.sleep(0.05)
            if name == "searching":
                next(line for line in process.stdout if "waiting for the workers" in line or "Interrupt" in line)
            os.killpg(process.pid, signal.SIGINT)

    result = measure("ending.py", *XDIST, "1", status=2, meanwhile=press)
    kept = {test["id"]: test["kept_bytes"] // MIB for test in result["tests"] if test["kept_bytes"]}
    assert kept == ({"ending.py::test_keeps": 5} if presses == 1 else {})
    assert any("was interrupted" in problem for problem in result["problems"]) == (presses == 2)
    assert (cli.folder / "torn down").exists()


@pytest.mark.parametrize("last", ["leaks_one_of_four_and_fails", "passes"])
def test_the_variables_of_a_test_that_raised_are_not_its_leak(cli, measure, last):
    order = f"def pytest_collection_modifyitems(items):\n    items.sort(key=lambda item: item.name == 'test_{last}')\n"
    cli.write("conftest.py", order)
    result = measure("failing.py", status=1)
    assert by_name(result) == {"leaks_one_of_four_and_fails": (about(8), "failing.KEPT", "one_of_four")}
    undecided = [entry["id"] for entry in result["not_counted"] if entry["reason"] == "failure"]
    assert undecided == ([] if last == "passes" else [f"failing.py::test_{last}"])


def test_garbage_that_the_search_itself_collects_was_not_in_a_session_fixture(cli, run):
    tests = """
        import gc, pytest

        @pytest.fixture(scope="session", autouse=True)
        def without_collector():
            gc.disable()

        @pytest.mark.xfail
        def test_fails():
            data = bytes(30 << 20)
            assert len(data) == 0

        def test_last(request):
            def collect_soon():
                gc.set_threshold(gc.get_count()[0] + 300)
                gc.enable()

            request.addfinalizer(collect_soon)
    """
    assert "No test keeps" in run(cli.write("garbage.py", tests), "--leakrepro-limit=1MiB")


def test_a_search_that_stopped_early_fails_no_test(cli, run):
    cli.write("conftest.py", "from leakrepro.probe.heap import census\ncensus.MAX_OBJECTS = 0\n")
    output = unwrapped(run("leaking.py", "-k", "native", "--leakrepro-limit=1MiB"))
    assert "leaking.py::test_native is not failed, since that memory may not be its own." in output


def test_garbage_that_warns_does_not_fail_the_last_test(cli, run):
    tests = """
        import gc, pytest

        class Noisy:
            def __del__(self):
                raise ValueError

        @pytest.fixture(scope="session", autouse=True)
        def without_collector():
            gc.disable()

        def test_last():
            noisy = Noisy()
            noisy.cycle, noisy.data = noisy, bytes(5 << 20)
    """
    cli.write("noisy.py", tests)
    alone, measured = (run("noisy.py", *flag) for flag in ((), ("--leakrepro",)))
    assert "No test keeps" in measured
    assert "warnings summary" not in alone + measured


def test_native_memory_in_a_session_fixture_counts(cli, measure):
    tests = """
        import sqlite3, pytest

        @pytest.fixture(scope="session")
        def database():
            connection = sqlite3.connect(":memory:")
            yield connection
            connection.close()

        def test_fills(database):
            database.execute("create table blobs as select zeroblob(30000000)")  # line: fills

        def test_last():
            pass
    """
    assert by_name(measure(cli.write("native.py", tests))) == {"fills": (pytest.approx(31, rel=0.5), None, "fills")}


def test_a_long_list_in_a_session_fixture_with_a_cycle_fails_the_limit(cli, run):
    tests = """
        import types, pytest

        @pytest.fixture(scope="session")
        def store():
            store = types.SimpleNamespace(rows=[])
            store.cycle = store
            return store

        def test_fills(store):
            store.rows.extend(bytes(1000) for _ in range(100_000))

        def test_last():
            pass
    """
    assert "FAILED cycle.py::test_fills" in run(cli.write("cycle.py", tests), "--leakrepro-limit=50MiB", status=1)


def test_it_works_under_coverage(cli, measure):
    cli.write("conftest.py", "import coverage\ncoverage.Coverage(data_file=None, branch=True).start()\n")
    found = by_name(measure("leaking.py", "healthy.py", "-k", "global or healthy"))
    assert found == {"global": (about(30), "leaking.KEPT", "global")}


@pytest.mark.parametrize("how", ["library", "option", "project"])
def test_an_installed_package_is_the_users_if_it_is_named_or_under_test(cli, measure, how):
    site = cli.folder / "env" / "site-packages"
    cli.write(site / "the_shop-1.0.dist-info" / "METADATA", "Name: the-shop\nVersion: 1.0\n")
    cli.write(site / "the_shop-1.0.dist-info" / "RECORD", "shop.py,,\n")
    (cli.folder / "shop.py").rename(site / "shop.py")
    if how == "project":
        cli.write("pyproject.toml", '[project]\nname = "the-shop"\n')
    options = ["--leakrepro-mine=the-shop"] if how == "option" else []
    (test,) = measure("leaking.py", "-k", "through", *options, path=[site])["tests"]
    assert test["holder"] == "shop.HISTORY"
    assert os.path.basename(test["file"]) == ("leaking.py" if how == "library" else "shop.py")


def test_without_the_recorder_it_says_so_and_no_limit_passes(cli, run, measure):
    shutil.copytree(ROOT / "leakrepro", cli.folder / "bare" / "leakrepro", ignore=shutil.ignore_patterns("*.so"))
    options = {"path": [cli.folder / "bare"]}
    result = measure("leaking.py", "-k", "global", **options)
    assert [test["kept_bytes"] for test in result["tests"]] == [None]
    assert "Nothing was measured: leakrepro was installed without a C compiler" in unwrapped(result["output"])
    assert "cannot be checked" in run("leaking.py", "--leakrepro-limit=1MiB", status=4, **options)


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("--leakrepro-limit=10", "has no unit"),
        ("--leakrepro-json=shop.py", "is not an earlier result"),
        ("--leakrepro-mine=no-such-thing", "is not installed"),
    ],
)
def test_bad_input_is_refused_before_any_test_runs(cli, run, option, error):
    assert error in run("leaking.py", option, status=4)
    assert (cli.folder / "shop.py").read_text() == (PROGRAMS / "shop.py").read_text()


def test_without_the_flag_nothing_more_is_imported(cli, run):
    tests = """
        import sys

        def test_modules():
            assert [name for name in sys.modules if name.startswith("leakrepro.")] == ["leakrepro.pytest_plugin"]
    """
    run(cli.write("modules.py", tests))


def test_watch_does_not_call_a_suite_stable_that_keeps_memory(cli):
    tests = """
        import time

        KEPT = {}

        def test_keeps():
            KEPT["data"] = b"x" * (160 << 20)

        def test_with_a_loop():
            for step in range(200):
                time.sleep(0.01)
    """
    command = [sys.executable, "-m", "pytest", "-q", cli.write("test_theirs.py", tests)]
    verdict = cli.json("watch", "--memory-limit=1GiB", "--", *command)["verdict"]
    assert verdict["label"] == "inconclusive"
    assert "test_theirs.py:6 grew by 160 MiB" in verdict["reason"]
    assert "--leakrepro" in verdict["reason"]
