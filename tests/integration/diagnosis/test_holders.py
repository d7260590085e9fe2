"""Each kind of holder, on the programs in programs/holders. Their comments mark the lines that should be named."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import PROGRAMS, old_python, unwrapped
from tests.support.explaining import assert_explain_kept_working

HOLDERS = PROGRAMS / "holders"


def needs(package):
    missing = pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} is not installed")
    return [pytest.mark.framework, missing]


def explain(cli, name, *options, python=sys.executable, label="leak"):
    shutil.copytree(HOLDERS / "libraries", cli.folder / "site-packages")
    script = shutil.copy(HOLDERS / f"{name}.py", cli.folder)
    record = cli.json("watch", "--explain", "--memory-limit", "2GiB", *options, "--", python, script)
    assert (record["outcome"], record["verdict"]["label"]) == ("completed", label)
    assert_explain_kept_working(record)
    return record


def mark_at(file, line):
    return line and Path(file).read_text().splitlines()[line - 1].rpartition("# ")[2]


def assert_names(diagnosis, cause, holder, mark="here"):
    found = diagnosis["cause"], diagnosis["holder"], mark_at(diagnosis["file"], diagnosis["line"])
    assert found == (cause, holder, mark), diagnosis


def share_of(diagnosis, record):
    return diagnosis["bytes"] / record["verdict"]["growth_bytes"]


def shown(cli, record):
    return unwrapped(cli.in_process("show", cli.write("record.json", json.dumps(record))).stdout)


def test_the_line_that_starts_the_event_loop_is_not_blamed_for_a_librarys_task(cli):
    diagnosis = explain(cli, "waiting_tasks")["diagnosis"]
    assert_names(diagnosis, "python-objects", "closed._waiters")
    assert "cancel()" in diagnosis["fix"]


@pytest.mark.parametrize(
    ("name", "cause", "holder"),
    [
        pytest.param("graph_with_inputs", "retained-graph", "state['level']", marks=needs("torch")),
        pytest.param("cache_in_place", "retained-arrays", "cache.layers", marks=needs("transformers")),
        pytest.param("models_with_gradients", "retained-arrays", "models", marks=needs("torch")),
        ("moving_path", "python-objects", "shards"),
        ("rotating_path", "python-objects", "store"),
    ],
)
def test_growth_in_several_parts_is_summed(cli, name, cause, holder):
    record = explain(cli, name)
    diagnosis = record["diagnosis"]
    assert_names(diagnosis, cause, holder)
    assert share_of(diagnosis, record) > 0.75
    assert (diagnosis["confirmed"], diagnosis["also"]) == (True, [])
    assert "variables" not in " ".join(diagnosis["ruled_out"])


@pytest.mark.parametrize(
    ("name", "shares"),
    [("two_lists", {"frames": 0.85, "notes": 0.15}), ("three_lists", {"inputs": 0.45, "outputs": 0.35, "errors": 0.2})],
)
def test_each_leak_has_its_own_holder_line_and_fix(cli, name, shares):
    record = explain(cli, name)
    leaks = [record["diagnosis"], *record["diagnosis"]["also"]]
    assert {leak["holder"]: share_of(leak, record) for leak in leaks} == pytest.approx(shares, abs=0.05)
    for leak in leaks:
        assert leak["code"].startswith(leak["holder"])
        assert f"`{leak['holder']}`" in leak["fix"]
        assert (leak["confirmed"], leak["allocated_line"], leak["example"]) == (True, leak["line"], None)
        assert leak.keys() == leaks[0].keys()
    assert f"Holder {leaks[1]['holder']} Line {name}.py:{leaks[1]['line']}" in shown(cli, record)


@pytest.mark.parametrize("name", [pytest.param("generated_scores", marks=needs("transformers"))])
def test_entries_that_are_mostly_one_field_are_told_to_drop_it(cli, name):
    record = explain(cli, name)
    diagnosis = record["diagnosis"]
    assert_names(diagnosis, "retained-arrays", "outputs")
    largest = diagnosis["contents"][0]
    assert (largest["path"], largest["shape"]) == ("outputs[*].scores", "float32[8, 8000]")
    assert largest["bytes"] > 0.9 * sum(part["bytes"] for part in diagnosis["contents"])
    assert diagnosis["fix"].startswith("Drop `outputs[*].scores` and keep the rest")
    assert "Contents outputs[*].scores:" in shown(cli, record)


def test_what_the_probe_itself_refers_to_does_not_make_a_holder_look_shared(cli):
    source = """
        import functools, time
        from leakrepro.probe.interpreter.gil import _call_all
        kept, nap = [], functools.partial(time.sleep, 0.005)
        for step in range(200):
            kept.append(bytearray(200_000))
            # This stands for the probe's tracer: its code runs in this thread, and has all of the entries.
            _call_all(nap, list(kept).__len__)
    """
    record = cli.json("watch", "--explain", "--memory-limit", "1GiB", "--", sys.executable, cli.write("job.py", source))
    assert record["diagnosis"]["holder"] == "kept"
    assert "Something else keeps" not in " ".join(record["diagnosis"]["evidence"])


def test_a_field_of_a_librarys_entries_gets_the_line_that_fills_it(cli):
    diagnosis = explain(cli, "filled_later")["diagnosis"]
    assert_names(diagnosis, "python-objects", "study.trials")
    assert diagnosis["contents"][0]["path"] == "study.trials[*].notes['weights']"
    assert diagnosis["fix"].startswith("Do not store `study.trials[*].notes['weights']`")


@pytest.mark.network
def test_a_trials_attribute_in_optuna_gets_the_line_that_sets_it(cli):
    diagnosis = explain(cli, "trial_attribute", "--with", "optuna", python="python")["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert diagnosis["contents"][0]["path"].endswith(".trials[*]._user_attrs['weights']")
    assert diagnosis["contents"][0]["shape"] == "float32[512, 512]"


def test_the_line_that_assigns_a_variable_is_not_blamed_for_what_it_leads_to(cli):
    diagnosis = explain(cli, "shared_state")["diagnosis"]
    assert_names(diagnosis, "python-objects", "session.state.opened")
    assert diagnosis["library_code"].endswith("# inside")
    assert diagnosis["created_line"] is None
    assert diagnosis["fix"].startswith("A new object does not help.")


@pytest.mark.parametrize("name", [pytest.param("graph_operations", marks=needs("tensorflow"))])
def test_operations_are_blamed_on_the_line_that_adds_them_and_not_the_one_that_runs_them(cli, name):
    assert_names(explain(cli, name)["diagnosis"], "growing-graph", "inputs.<Graph>")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unbounded_cache", "Give the cache at"),
        ("cached_method", "Give the cache at"),
        ("cycled_batches", "itertools.cycle at"),
        ("mapped_results", "Executor.map at"),
        ("tee_in_a_generator", "itertools.tee at"),
    ],
)
def test_the_line_that_makes_the_holder_is_given_beside_the_one_where_it_grows(cli, name, words):
    diagnosis = explain(cli, name)["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert mark_at(diagnosis["created_file"], diagnosis["created_line"]) == "made"
    assert diagnosis["fix"].startswith(f"{words} {name}.py:{diagnosis['created_line']} ")


def test_signals_that_interrupt_the_probe_do_not_move_the_blame(cli):
    script = shutil.copy(PROGRAMS / "differential/signals_and_generators.py", cli.folder)
    record = cli.json("watch", "--explain", "--memory-limit", "1GiB", "--", sys.executable, script)
    assert_names(record["diagnosis"], "python-objects", "kept")


def test_a_tee_that_has_saved_many_items_gets_the_line_that_reads_the_other_copy(cli):
    assert_names(explain(cli, "lagging_copy")["diagnosis"], "python-objects", "for_later")


@pytest.mark.parametrize("name", ["leak_behind_a_tee", "cached_singleton"])
def test_a_wrapper_is_not_blamed_for_what_grows_inside_the_object_that_it_wraps(cli, name):
    diagnosis = explain(cli, name)["diagnosis"]
    assert diagnosis["holder"].endswith(".seen")
    assert (mark_at(diagnosis["file"], diagnosis["line"]), diagnosis["created_line"]) == ("here", None)
    assert diagnosis["fix"].startswith(f"Empty `{diagnosis['holder']}`")


def test_a_generator_that_only_its_loop_refers_to_is_one_holder_whether_it_runs_or_waits(cli):
    diagnosis = explain(cli, "busy_generator")["diagnosis"]
    assert diagnosis["holder"] in ("seen", "<batches>.<locals>.seen")
    assert_names(diagnosis, "python-objects", diagnosis["holder"])
    assert not diagnosis["also"]


def test_tasks_that_wait_in_a_pool_get_the_line_that_submits_them(cli):
    diagnosis = explain(cli, "pool_backlog")["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert diagnosis["fix"].startswith("The pool is given tasks")


def test_an_exception_that_is_raised_again_gets_the_line_that_raises_it(cli):
    diagnosis = explain(cli, "shared_exception")["diagnosis"]
    assert_names(diagnosis, "python-objects", "MISSING")
    assert diagnosis["fix"].endswith("Raise a new exception each time.")


def test_a_list_of_futures_gets_the_line_that_makes_it(cli):
    diagnosis = explain(cli, "kept_futures")["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert diagnosis["fix"].startswith("Each future in `jobs` keeps its result.")


def test_a_cache_of_large_objects_gets_the_line_that_calls_it(cli):
    assert_names(explain(cli, "cached_models", label="plateau")["diagnosis"], "filling-buffer", "Model.anchors")


@pytest.mark.parametrize(("name", "words"), [("cycled_in_for", "itertools.cycle"), ("mapped_in_for", "Executor.map")])
def test_an_iterator_that_only_its_loop_refers_to_is_found(cli, name, words):
    diagnosis = explain(cli, name)["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert diagnosis["fix"].startswith(words)


@pytest.mark.parametrize(
    ("name", "kind", "version"),
    [
        ("lost_references", "dict", None),
        ("lost_strings", "str", None),
        ("lost_strings", "str", "3.7"),
        ("lost_references", "dict", "3.14"),
    ],
)
def test_lost_references_get_their_type_and_the_call_that_loses_them(cli, name, kind, version):
    python = old_python(version) if version else sys.executable
    diagnosis = explain(cli, name, python=python or pytest.skip(f"Python {version} is not installed"))["diagnosis"]
    assert_names(diagnosis, "python-objects", None)
    assert f"Objects of type `{kind}` have more references than referrers" in " ".join(diagnosis["evidence"])
    assert "losing references" in diagnosis["fix"]


@pytest.mark.parametrize(
    ("name", "holder"), [pytest.param("arrow_slices", "samples", marks=needs("pyarrow")), ("own_handles", "opened")]
)
def test_small_wrappers_that_keep_native_memory_are_the_holder(cli, name, holder):
    diagnosis = explain(cli, name)["diagnosis"]
    assert_names(diagnosis, "python-objects", holder)
    assert not diagnosis["confirmed"]
    assert "variables" not in " ".join(diagnosis["ruled_out"])
    assert "keeps native memory" in diagnosis["fix"]


def test_wrappers_that_do_not_come_from_the_growth_are_not(cli):
    diagnosis = explain(cli, "unrelated_wrappers")["diagnosis"]
    assert diagnosis["holder"] is None
    assert "digests" not in (diagnosis["code"] or "")


def test_cyclic_garbage_gets_its_main_type_and_the_line_that_builds_it(cli):
    diagnosis = explain(cli, "cyclic_models")["diagnosis"]
    assert_names(diagnosis, "garbage-cycles", "Ranker.card")
    assert "about all is kept by `Ranker`" in " ".join(diagnosis["evidence"])
    assert diagnosis["fix"].startswith("Build the Ranker once")


def test_the_package_that_keeps_is_blamed_and_not_the_one_that_allocates(cli):
    diagnosis = explain(cli, "lazy_columns")["diagnosis"]
    assert mark_at(diagnosis["file"], diagnosis["line"]) == "here"
    assert (diagnosis["library"], mark_at(diagnosis["library_file"], diagnosis["library_line"])) == ("tables", "inside")
    assert "storage" not in diagnosis["fix"]
