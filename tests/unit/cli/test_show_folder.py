"""`show FOLDER`, on made-up records of several nodes."""

import json
import os
from datetime import datetime, timezone

import pytest
from msgspec.structs import replace

from leakrepro.record.model import CommandRun, Curve, ProcessCurve, Verdict
from leakrepro.record.node import Node
from leakrepro.record.storage import encode, fresh_name
from leakrepro.redaction.public import make_public
from leakrepro.units import MIB
from tests.support import record_of, unwrapped
from tests.support.cli import InProcessCli

NOON = 1_800_000_000
STABLE, UNSURE = Verdict(label="stable", reason="Level."), Verdict(label="inconclusive", reason="Too short.")
TOO_LARGE = Verdict(label="oversized", reason="Too large.")
BASE = replace(record_of(live=[MIB] * 50), scenario=None, command=CommandRun(argv=["torchrun", "train.py"]))


def leak(mib, layer="live"):
    return Verdict(label="leak", reason="It grows.", bytes_per_step=mib * MIB, growth_bytes=100 * MIB, layer=layer)


def process(pid, rank, mib=200, parent=1):
    curve = Curve(step=[1, 2], seconds=[1, 2], step_seconds=[None] * 2, layers={"tree": [mib * MIB] * 2})
    return ProcessCurve(pid=pid, name="python", parent=parent, rank=rank, timeline=curve)


def node(index, verdicts=(STABLE, STABLE), *, started=NOON, peaks=(200, 200), master="head", failed=None, **changes):
    """One of two nodes, each with two ranks. Every node has the same host name and process ids."""
    ranks = [2 * index, 2 * index + 1]
    worst = max(verdicts, key=lambda verdict: (verdict.bytes_per_step or 0, verdict is not STABLE))
    place = {"index": index, "nodes": 2, "ranks": ranks, "world_size": 4, "failed_rank": failed}
    fields = {
        "node": Node(host="pod", job="port 29500", master=master, started=started, **place),
        "created": datetime.fromtimestamp(started + 20, timezone.utc).isoformat(),
        "processes": [process(10 + at, rank, peaks[at]) for at, rank in enumerate(ranks)],
        "process_verdicts": dict(zip((10, 11), verdicts, strict=True)),
        "verdict": worst,
        "pid": 10 + verdicts.index(worst),
    }
    return replace(BASE, **fields | changes)


@pytest.fixture
def show(tmp_path):
    cli = InProcessCli(tmp_path)
    (tmp_path / "runs").mkdir()

    def answer(*records):
        for record in records:
            (tmp_path / "runs" / f"{fresh_name('watch')}.json").write_bytes(encode(record))
        found = json.loads(cli("show", "runs", "--json").stdout)
        assert found["conclusion"] in unwrapped(cli("show", "runs").stdout)
        return found

    return answer


RAN_OUT = {"outcome": "out-of-memory", "exhausted": "cpu"}
CRASHED = {"outcome": "crashed"}


@pytest.mark.parametrize(
    ("records", "differs", "said"),
    [
        ([node(0), node(1)], [], "All 4 ranks are alike. None leaks."),
        ([node(0, (leak(1), leak(1.2))), node(1, (leak(1), leak(1)))], [], "alike. Each leaks between 1 MiB a step"),
        ([node(0, (leak(1), leak(1)), **CRASHED), node(1, (leak(1), leak(1)), **RAN_OUT)], [], "and memory ran out"),
        ([node(0), node(1, (STABLE, leak(1)))], [3], "Rank 3, on node 1, differs: it leaks 1 MiB a step."),
        ([node(0, (leak(1), STABLE)), node(1, (leak(1.5), STABLE))], [2, 0], "Ranks 0, 2, on nodes 0-1, differ"),
        ([node(0, (leak(1), leak(1))), node(1, (leak(9), leak(1)))], [2], "The other 3 have a leak of 1 MiB a step"),
        ([node(0, (UNSURE, UNSURE)), node(1, (STABLE, leak(1)))], [3], "1 has no leak, 2 have no clear result"),
        ([node(0, (UNSURE, UNSURE)), node(1)], [], "None of the 4 ranks is seen to differ. 2 could not be judged"),
        ([node(0, peaks=(900, 200)), node(1)], [0], "took 900 MiB, and no other took over 200 MiB"),
        ([node(0, peaks=(260, 200)), node(1)], [], "alike"),
        ([node(0, **CRASHED), node(1, peaks=(200, 900), verdict=TOO_LARGE, **RAN_OUT)], [3], "it ran out of memory"),
        ([node(0, (leak(1), STABLE)), node(1, verdict=TOO_LARGE, failed=2, **RAN_OUT)], [2], "it ran out of memory"),
        ([node(index, verdict=TOO_LARGE, **RAN_OUT) for index in (0, 1)], [], "need more at once than there is"),
        ([node(0, **CRASHED), node(1, verdict=UNSURE, process_verdicts={}, **RAN_OUT)], [2, 3], "ran out of memory"),
        ([node(0), node(1, failed=3, **CRASHED)], [3], "it crashed"),
        ([node(0, **CRASHED), node(1, failed=3, **CRASHED)], [], "The job crashed."),
        ([node(0)], [], "have a record are alike. None leaks. There is no record of ranks 2-3 (node 1)"),
    ],
)
def test_one_answer_for_all_ranks(show, records, differs, said):
    answer = show(*records)
    assert (answer["differs"], answer["other_jobs"]) == (differs, [])
    assert said in answer["conclusion"]


def test_a_leak_in_a_worker_or_on_a_gpu_is_that_of_its_rank(show):
    first = node(0, verdict=leak(1), pid=20)
    first.processes.append(process(20, None, parent=11))
    first.process_verdicts[20] = leak(1)
    on_gpu = leak(1, "gpu_allocated")
    second = node(1, verdict=on_gpu, pid=10, process_gpu_verdicts={10: on_gpu, 11: on_gpu})
    assert sorted(show(first, second)["differs"]) == [1, 2, 3]


def test_growth_that_the_record_excused_is_no_leak_of_a_rank(show):
    loading = node(1, (leak(1), STABLE), verdict=Verdict(label="plateau", reason="It loads."))
    assert show(node(0), loading)["differs"] == []


def test_a_leak_that_is_in_no_rank_is_not_lost(show):
    answer = show(node(0), node(1, verdict=leak(1, "tree")))
    assert answer["conclusion"].startswith("A process outside the ranks, on node 1, differs: it leaks")


@pytest.mark.parametrize("later", [30, 3600])
@pytest.mark.parametrize("earlier", [[0, 1], [0], [1]])
def test_jobs_of_one_name_are_told_apart_by_their_times(show, earlier, later):
    old = [node(index, (leak(1), STABLE), started=NOON + index) for index in earlier]
    answer = show(*old, node(1, started=NOON + later), node(0, started=NOON + later + 1))
    assert "All 4 ranks are alike" in answer["conclusion"]
    assert [job["differs"] for job in answer["other_jobs"]] == [[2 * index for index in earlier]]


def test_halves_of_two_jobs_are_not_put_together(show):
    assert show(node(0), node(1, started=NOON + 3600))["missing_ranks"] == [0, 1]


def test_jobs_that_run_at_once_are_told_apart_by_their_master(show):
    answer = show(node(0, master="a"), node(0, master="b"), node(1, master="b"), node(1, master="a"))
    assert [len(job["ranks"]) for job in (answer, *answer["other_jobs"])] == [4, 4]


def test_a_master_that_calls_itself_localhost_is_in_its_job(show):
    assert show(node(0, master=""), node(1))["missing_ranks"] == []


def test_files_that_are_not_records_are_named_and_left_out(show, tmp_path):
    strays = {
        "half.json": encode(node(1))[:900],
        "empty.json": b"",
        "config.json": b'{"lr": 0.1}',
        "sweep.json": b'{"format": 1, "kind": "sweep"}',
        "undated.json": encode(node(1, created="soon")),
    }
    for name, content in {**strays, "model.pt": b"\x80"}.items():
        (tmp_path / "runs" / name).write_bytes(content)
    os.mkfifo(tmp_path / "runs" / "pipe.json")
    answer = show(node(0), node(1))
    assert sorted(os.path.basename(skipped["file"]) for skipped in answer["skipped"]) == sorted(strays)
    assert len(answer["ranks"]) == 4


def test_runs_without_ranks_are_shown_too_but_do_not_hide_a_job(show):
    assert show(BASE)["conclusion"].startswith("Stable: ")
    assert len(show(node(0, started=1000), node(1, started=1000))["ranks"]) == 4


def test_a_folder_without_records_and_a_plot_of_one_are_refused(tmp_path):
    cli = InProcessCli(tmp_path)
    assert "has no record of a run" in cli.refusal("show", ".")
    assert "Give one of its files" in cli.refusal("show", ".", "--plot", "curve.png")


def test_a_public_copy_names_no_host_or_job():
    record = node(0)
    public = make_public(record, [record]).node
    assert (public.host, public.job, public.master, public.ranks) == ("", "", "", [0, 1])


def test_the_brief_answer_has_only_the_ranks_that_differ(show, tmp_path):
    whole = show(node(0), node(1, (STABLE, leak(2))))
    brief = InProcessCli(tmp_path).json("show", "runs", "--brief")
    assert (brief["conclusion"], brief["differs"]) == (whole["conclusion"], [3])
    assert [(rank["rank"], rank["verdict"]["label"]) for rank in brief["ranks"]] == [(3, "leak")]
