"""`bisect` over the releases of a made-up package."""

import json
import signal

import pytest

from leakrepro.errors import BadInputError
from leakrepro.experiments.releases import in_range
from leakrepro.record.bisection import Bisection
from leakrepro.record.storage import convert_document, read_document
from leakrepro.runner.envs.releases import list_releases
from leakrepro.units import KIB
from leakrepro.views.content.bisection import bisection_result
from tests.support import unwrapped
from tests.support.package_index import assert_no_secret, wheel

SCENARIO = """
    import tinynet

    def run(probe, *, times: int = 1):
        kept = [b"x" * (getattr(tinynet, "BASE", 0) << 20)]
        for _ in probe.steps():
            if tinynet.KIB:
                kept.append(b"x" * (tinynet.KIB * times << 10))
"""
BROKEN = "raise ImportError('a bad build')"


@pytest.fixture
def toy(cli):
    return cli.write("toy.py", SCENARIO)


def publish(index, releases, **options):
    """A month apart. A number is the KiB that a release keeps each step."""
    for month, (version, code) in enumerate(releases.items(), 1):
        code = code if isinstance(code, str) else f"KIB = {code}"
        index.publish("tinynet", version, f"2020-{month:02}-01", code, **options)


def arguments(start, end, *more):
    return ["--package", "tinynet", "--from", start, "--to", end, *more]


def test_it_finds_a_yanked_release_and_never_counts_a_skipped_one(cli, toy, index):
    publish(index, {"1.0": 0, "1.1": 0, "1.2": BROKEN})
    index.publish("tinynet", "1.3", "2020-04-01", requires=["nothing"])
    index.publish("tinynet", "1.4", "2020-05-01", tag="cp36-none-any")
    index.publish("tinynet", "1.5", "2020-06-01", "KIB = 128", yanked=True)
    index.publish("tinynet", "1.6", "2020-07-01", "KIB = 128")
    result = cli("bisect", toy, "--times", 2, *arguments("1.0", "1.6"), "--json", "--out", "b.json", "--plot", "b.png")
    found = json.loads(result.stdout)
    assert found["boundary"].items() >= {"before": "1.1", "after": "1.5", "skipped": ["1.2", "1.3", "1.4"]}.items()
    trials = {trial["version"]: trial for trial in found["trials"]}
    assert [trial["affected"] for trial in found["trials"]] == [False, False, None, None, None, True, True]
    assert "fails as it loads" in trials["1.2"]["skipped"]
    assert "nothing" in trials["1.3"]["skipped"]
    assert "wheels for Python 3.6" in trials["1.4"]["skipped"]
    assert trials["1.5"]["bytes_per_step"] == pytest.approx(256 * KIB, rel=0.1)
    assert "no later than 1.5" in found["conclusion"]
    assert "1.1, again" in result.stderr
    assert "1.5, again" in result.stderr
    assert_no_secret(result.stdout, result.stderr)

    saved = cli.folder / "b.json"
    digest = bisection_result(convert_document(read_document(saved), Bisection, saved))
    assert [record.packages["tinynet"] for record in digest.records] == ["1.5", "1.1"]
    assert digest.rows[5][0] == "1.5 (yanked)"
    assert (cli.folder / "b.png").read_bytes().startswith(b"\x89PNG")


def test_a_command_is_bisected_on_its_peak_and_keeps_its_own_flags(cli, index):
    publish(index, {"1.0": "BASE = 150", "1.1": "BASE = 150", "1.2": "BASE = 0"})
    cli.write("train.py", "import sys, tinynet\nassert sys.argv[1:] == ['--json']\nx = b'x' * (tinynet.BASE << 20)")
    command = ["--", "python", "train.py", "--json"]
    found = cli.json("bisect", *arguments("1.2", "1.0", "--max-peak", "100MiB"), *command)
    assert found["boundary"].items() >= {"before": "1.1", "after": "1.2", "change": "fixed"}.items()
    assert found["command"][-4:] == command


@pytest.mark.parametrize("culprit", ["tinynet", "tinymath"])
def test_dependencies_follow_the_date_and_are_tried_apart_from_the_package(cli, toy, index, culprit):
    index.publish("tinymath", "1.0", "2019-12-01", "KIB = 0")
    index.publish("tinymath", "2.0", "2020-01-15", f"KIB = {256 * (culprit == 'tinymath')}")
    index.publish("tinymath", "3.0", "2021-01-01", BROKEN)
    inherits = "from tinymath import KIB"
    publish(index, {"1.0": inherits, "1.1": 256 if culprit == "tinynet" else inherits}, requires=["tinymath"])
    found = cli.json("bisect", toy, *arguments("1.0", "1.1"))
    assert found["boundary"]["dependencies"] == [{"name": "tinymath", "before": "1.0", "after": "2.0", "tried": True}]
    assert found["boundary"]["caused_by_dependency"] == (culprit == "tinymath")
    assert ("began in tinynet 1.1" in found["conclusion"]) == (culprit == "tinynet")


def test_all_draws_a_table_and_sees_a_leak_that_came_and_went(cli, toy, index):
    publish(index, {"1.0": 0, "1.1": 256, "1.2": 0})
    narrow = {"COLUMNS": "60", "PYTHONIOENCODING": "ascii"}
    output = cli("bisect", toy, *arguments("1.0", "1.2", "--all"), env=narrow).stdout
    assert max(map(len, output.splitlines())) <= 60
    assert [line.split()[2] for line in output.splitlines() if " 2020-0" in line] == ["stable", "leak", "stable"]
    assert "began in tinynet 1.1" in unwrapped(output)
    assert "was fixed in tinynet 1.2" in unwrapped(output)


def test_it_resumes_after_an_interruption_and_then_forgets(cli, toy, index):
    stall = "import os, time\nKIB = 0\nwhile os.path.exists('stall'): time.sleep(0.05)"
    publish(index, {"1.0": 0, "1.1": stall, "1.2": 256})
    (cli.folder / "stall").touch()
    with cli.start("bisect", toy, *arguments("1.0", "1.2"), "--json") as process:
        assert any("tinynet==1.1" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        partial = json.loads(process.communicate()[0])
    assert (process.returncode, partial["outcome"], partial["boundary"]) == (130, "interrupted", None)
    (cli.folder / "stall").unlink()
    resumed = cli("bisect", toy, *arguments("1.0", "1.2"))
    assert resumed.stderr.count("measured already") == 2
    assert "began in tinynet 1.2" in unwrapped(resumed.stdout)
    assert list((cli.folder / "state" / "bisections").iterdir()) == []


def test_without_an_end_it_takes_the_newest_release_that_can_be_installed(cli, toy, index):
    publish(index, {"1.0": 0, "1.1": 256})
    index.publish("tinynet", "1.2", "2020-04-01", requires=["nothing"])
    index.publish("tinynet", "1.3", "2020-05-01", tag="cp36-none-any")
    found = cli.json("bisect", toy, "--package", "tinynet", "--from", "1.0", "--steps", 40)
    assert (found["versions"], found["boundary"]["after"]) == (["1.0", "1.1"], "1.1")
    assert "tinynet 1.3, cannot be installed" in found["warnings"][0]
    assert "ends at 1.1" in found["warnings"][0]


def test_another_copy_of_the_package_is_noticed(cli, toy, index):
    publish(index, {"1.0": 0, "1.1": 256})
    cli.write("own/tinynet.py", "KIB = 0")
    cli.write("own/tinynet-9.0.dist-info/METADATA", "")
    result = cli("bisect", toy, *arguments("1.0", "1.1"), env={"PYTHONPATH": str(cli.folder / "own")}, status=3)
    assert "saw tinynet 9.0, not 1.0" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--package", "tinynot", "--from", "1"], "has no 'tinynot'"),
        (["--package", "../x", "--from", "1"], "not a package's name"),
        (arguments("1.0", "1.7"), "nearest are: 1.0, 1.1"),
        (arguments("1.0", "1.1", "--", "python"), "either a scenario"),
    ],
)
def test_bad_requests_are_refused_before_anything_runs(cli, toy, index, words, message):
    publish(index, {"1.0": 0, "1.1": 256})
    assert message in cli("bisect", toy, *words, status=2).stderr
    assert not any(name.endswith(".whl") for name in index.requests)


def test_an_unreachable_index_is_reported_without_its_address(cli, toy, index):
    index.down = True
    error = cli("bisect", toy, *arguments("1.0", "1.1"), status=3).stderr
    assert "cannot be reached" in error
    assert_no_secret(error)


def test_releases_come_from_every_source_with_believable_dates(index, tmp_path, monkeypatch):
    index.publish("tinynet", "1.0.0", "2025-01-01")  # uploaded again
    index.publish("tinynet", "1.0.1", "2020-02-01")
    index.publish("tinynet", "1.0.2", "2021-01-01")  # a backport
    index.publish("tinynet", "1.1rc1", "2020-03-01")
    for name, version in (("tinynet", "1.1"), ("other", "7")):
        filename, content = wheel(name, version)
        (tmp_path / filename).write_bytes(content)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    releases = list_releases("TinyNet")
    assert [str(release.day) for release in releases] == ["2020-02-01"] * 2 + ["2021-01-01", "2020-03-01", "None"]
    assert [len(in_range("tinynet", releases, "1.0", None, pre)) for pre in (False, True)] == [4, 5]
    with pytest.raises(BadInputError, match="only tinynet 1"):
        in_range("tinynet", releases, "1.1", None, False)
