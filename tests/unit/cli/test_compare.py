"""`compare` on saved records."""

from leakrepro.record.model import CommandRun, Verdict
from leakrepro.record.storage import encode
from leakrepro.units import KIB, MIB
from tests.support import record_of, unwrapped


def save(cli, name, record):
    (cli.folder / name).parent.mkdir(exist_ok=True)
    (cli.folder / name).write_bytes(encode(record))
    return name


def leaking(rate=256 * KIB, **changes):
    return record_of(live=[50 * MIB + rate * step for step in range(100)], **changes)


def test_records_list_what_differs(cli):
    before = save(cli, "before.json", leaking(versions={"jax": "0.4.1"}, environment={"MALLOC_ARENA_MAX": "2"}))
    after = save(cli, "[red]after.json", leaking(0, versions={"jax": "0.5.0"}))
    said = unwrapped(cli("compare", before, after, env={"COLUMNS": "60", "PYTHONIOENCODING": "ascii"}).stdout)

    assert "jax: 0.4.1 in before; 0.5.0 in [red]after" in said
    assert "$MALLOC_ARENA_MAX: 2 in before; none in [red]after" in said
    assert "which leaks 256 KiB a step, [red]after does not leak" in said


def test_records_of_several_nodes_show_which_grows(cli):
    paths = []
    for node in range(6):
        record = leaking(256 * KIB if node == 4 else 0)
        record.scenario, record.command = None, CommandRun(argv=["torchrun", f"--node-rank={node}", "train.py"])
        paths.append(save(cli, f"node{node}/run.json", record))
    document = cli.json("compare", *paths)

    assert document["comparable"]
    assert document["conclusion"] == "Of the 6, node4/run leaks 256 KiB a step; the other 5 are stable."


def test_watched_commands_without_steps_are_compared_by_time(cli):
    for name, rate in (("before", 4 * MIB), ("after", MIB)):
        record = leaking(step_source="time")
        record.scenario, record.command = None, CommandRun(argv=["python", "serve.py"])
        record.steps, record.samples.step = 0, [0] * record.steps
        record.verdict = Verdict(label="leak", reason="", layer="live", bytes_per_second=rate, interval=(rate, rate))
        save(cli, f"{name}.json", record)
    said = unwrapped(cli("compare", "before.json", "after.json").stdout)

    assert "which leaks 4 MiB a second, after also leaks, but more slowly (1 MiB a second)." in said
