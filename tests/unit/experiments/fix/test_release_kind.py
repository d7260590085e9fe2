"""Which library is upgraded, to which releases, and where its pin is raised."""

import json

import pytest
from msgspec.structs import replace
from packaging.specifiers import Specifier

from leakrepro.experiments.fix import search
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.kinds import release
from leakrepro.experiments.fix.proof import Outcome
from leakrepro.experiments.fix.releases.pins import Pins
from leakrepro.record.allocations import AllocationStack, Frame, NativeFrame
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Contents, Holder, Inspection, Snapshot
from leakrepro.runner.envs.indexes import Indexes
from leakrepro.units import MIB
from tests.support import record_of
from tests.support.package_index import serving_index

CODE = b"""\
import tables as tb
from pictures import load

class Job:
    def __init__(self):
        self.writer = tb.Writer()

    def step(self, rows):
        self.writer.write(rows)
        tb.Table.from_rows(rows)
        print(rows)
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serving_index(tmp_path, monkeypatch) as index:
        for name in ("fast_tables", "pillar"):
            for version in ("0.9", "1.0", "1.1", "1.2", "2.0"):
                index.publish(name, version, None)
        index.pages["fast-tables"] = index.pages["fast_tables"]
        # Reading the real settings would start uv.
        only = Indexes(urls=[index.url], find_links=[], variables={})
        monkeypatch.setattr("leakrepro.runner.envs.releases.configured_indexes", lambda: only)
        yield index


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site-packages"
    for name, module in {"fast_tables": "tables", "pillar": "pictures"}.items():
        (folder / module).mkdir(parents=True)
        (folder / f"{name}-1.0.dist-info").mkdir()
        (folder / f"{name}-1.0.dist-info" / "RECORD").write_text(f"{module}/__init__.py,,\n{module}/lib{name}.so,,\n")
    return folder


@pytest.fixture
def changes(tmp_path, site, index):
    def changes(holder=None, record=None, **diagnosis):
        script = tmp_path / "train.py"
        found = Diagnosis(**{"cause": "native-memory", "file": str(script), "line": 10} | diagnosis)
        fields = {"imported": ["fast-tables", "pillar"]} | (record or {})
        if holder:
            seen = Holder(path="kept", names=[], file="", kind="list", before=Contents(), after=Contents(), **holder)
            fields["inspection"] = Inspection(snapshots=[Snapshot(scope="script", holders=[seen])])
            found = replace(found, cause="python-objects", holder="kept", holder_class=seen.owner)
        run = replace(record_of(live=[step * MIB for step in range(100)]), **fields)
        answer = json.dumps(["/env/bin/python", "", str(site)])
        case = Case(run, found, {script: Source(script, CODE)}, script, tmp_path, [], lambda _: answer)
        return list(release.changes(case))

    return changes


def ranks(found):
    return [(change.requirements[0].partition("==")[0], change.likelihood) for change in found]


def test_it_offers_the_newest_usable_release_with_those_before_it(changes, index, tmp_path):
    index.publish("fast_tables", "2.1", None, yanked=True)
    index.publish("fast_tables", "2.2rc1", None)
    index.publish("fast_tables", "2.3", None, tag="cp314-cp314-any")
    index.publish("fast_tables", "2.4", None, tag="cp311-cp311-win_amd64")
    first = changes()[0]
    assert (first.description, first.requirements) == ("Upgrade fast-tables from 1.0 to 2.0", ["fast-tables==2.0"])
    assert first.then == "/env/bin/python -m pip install fast-tables==2.0"
    added = [change.files[tmp_path / "requirements.txt"] for change in (*first.smaller, first)]
    assert added == [b"fast-tables>=1.1\n", b"fast-tables>=1.2\n", b"fast-tables>=2.0\n"]


@pytest.mark.parametrize("line", [9, 10])
def test_with_no_library_in_the_stack_it_goes_by_what_the_line_calls(changes, line):
    assert ranks(changes(line=line)) == [("fast-tables", Likelihood.LIKELY), ("pillar", Likelihood.LAST_RESORT)]


def test_what_was_seen_to_run_comes_before_what_the_line_names(changes, site):
    frame = Frame(file=str(site / "pictures" / "io.py"), line=1, function="load", owner="library")
    in_python = AllocationStack(frames=[frame], growth_bytes=MIB, peak_bytes=MIB)
    in_c = replace(in_python, frames=[], native=[NativeFrame(library="libpillar.so", function=None)])
    for found in (changes(library="Pillar"), *(changes(record={"allocations": [each]}) for each in (in_python, in_c))):
        assert ranks(found) == [("pillar", Likelihood.LIKELY), ("fast-tables", Likelihood.LIKELY)]


def test_a_holder_decides_whether_a_library_is_upgraded(changes):
    found = changes({"is_foreign": True, "owner": "pictures.cache.Cache"})
    assert ranks(found) == [("pillar", Likelihood.LIKELY), ("fast-tables", Likelihood.POSSIBLE)]
    assert changes({"owner": "train.Job"}, library="pillar") == changes(cause="fragmentation") == []


def test_a_package_that_did_not_come_from_the_index_is_not_replaced_by_its_namesake(changes, site, index):
    assert ranks(changes(record={"local_packages": ["fast-tables"]})) == [("pillar", Likelihood.LAST_RESORT)]
    (site / "pillar-1.0.dist-info" / "direct_url.json").touch()
    (site / "fast_tables-1.0.dist-info").rename(site / "fast_tables-1.0.7.dist-info")
    assert changes() == []


def test_a_package_that_forbids_the_release_moves_with_it(changes, site, tmp_path):
    (site / "pillar-1.0.dist-info" / "METADATA").write_text(
        'Requires-Dist: fast_tables<2\nRequires-Dist: fast_tables<1; extra == "old"\n'
    )
    (tmp_path / "requirements.txt").write_text("pillar==1.0\nfast-tables==1.0\n")
    first = changes()[0]
    assert first.requirements == ["fast-tables==2.0", "pillar>1.0"]
    assert first.files == {tmp_path / "requirements.txt": b"pillar>1.0\nfast-tables==2.0\n"}
    assert first.smaller[-1].requirements == ["fast-tables==1.2"]


def test_an_index_that_cannot_be_reached_is_logged(changes, index, caplog):
    index.down = True
    assert changes() == []
    assert caplog.text.count("no newer release is tried") == 1


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("requirements.txt", "fast-tables-extra==1\r\nFast_Tables[io]@  # caf\xe9\r\n", "==1.0", "==2.0"),
        ("requirements.txt", "\xef\xbb\xbffast-tables@", "", ">=2.0"),
        ("requirements-dev.txt", "fast-tables @\n", ">= 1, < 2", ">= 2.0"),
        ("requirements/base.txt", "fast-tables@\n", "~=1.0,!=2.1,<3", ">=2.0,!=2.1,<3"),
        (
            "requirements.txt",
            'fast-tables==0.1; python_version<"3.8"\nfast-tables@; python_version>="3.8"\n',
            "==1.*",
            ">=2.0",
        ),
        (
            "pyproject.toml",
            '[project]\nkeywords = ["fast-tables"]\ndependencies = ["a", "fast-tables@"]\n',
            "",
            ">=2.0",
        ),
        (
            "pyproject.toml",
            "[dependency-groups]\ndev = [\n  \"fast-tables@; os_name == 'posix'\",\n]\n",
            "==1.0",
            "==2.0",
        ),
        ("pyproject.toml", '[tool.poetry.dependencies]\nfast-tables = "@"\n', "^1.0", ">=2.0"),
        (
            "train.py",
            '# /// script\n# dependencies = ["fast-tables@"]\n# ///\nprint("fast-tables")\n',
            "==1.0",
            "==2.0",
        ),
    ],
)
def test_a_pin_is_raised_where_it_is_and_nothing_else_changes(tmp_path, name, text, old, new):
    before, after = (text.replace("@", pin).encode("latin-1") for pin in (old, new))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(before)
    assert raised(tmp_path, before if name == "train.py" else b"") == {tmp_path / name: after}


def raised(folder, script=b""):
    return Pins(folder, folder / "train.py", script, "3.11.7").raised({"fast-tables": Specifier(">=2.0")})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb", b"a\r\nb\r\nfast-tables>=2.0\r\n"),
        (b"# fast-tables\n", b"# fast-tables\nfast-tables>=2.0\n"),
        (b"fast-tables==1.0 \\\n  --hash=sha256:00\n", None),
        ("fast-tables==1.0\r\n".encode("utf-16"), None),
    ],
)
def test_a_line_is_added_unless_that_would_spoil_the_file(tmp_path, before, after):
    (tmp_path / "requirements.txt").write_bytes(before)
    assert raised(tmp_path).get(tmp_path / "requirements.txt") == after


def test_the_pin_of_a_repository_is_found_from_its_subfolder(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "requirements.txt").write_text("fast-tables\n")
    assert raised(tmp_path / "jobs") == {tmp_path / "requirements.txt": b"fast-tables>=2.0\n"}


@pytest.mark.parametrize(("fixed", "broken"), [(0, 1), (3, 4), (2, 9), (7, 8), (5, 20), (6, 6)])
def test_the_first_fixed_release_is_found_even_if_later_ones_break_the_program(monkeypatch, fixed, broken):
    *earlier, newest = (Change(str(number), {}, requirements=[f"a=={number}"]) for number in range(12))
    monkeypatch.setattr(search, "proposed", lambda *_: [newest._replace(smaller=earlier)])
    tried = []

    def attempt(change):
        tried.append(number := int(change.description))
        return Outcome(
            result="failed" if number >= broken else "proven" if number >= fixed else "still-leaks", reason=""
        )

    found = search.search(record_of(live=[1, 2, 3]), None, attempt)
    assert (found and int(found[0].description)) == (fixed if fixed < broken else None)
    assert len(tried) <= 5
