"""What counts as the same results, and when there is too little to compare."""

import ast
import contextlib
import gzip
import pickle
import random
import sqlite3
import time
import zipfile

import pytest

from leakrepro.experiments.fix.results.contents import lines_of
from leakrepro.experiments.fix.results.expectation import Expectation
from leakrepro.experiments.fix.results.texts import Results, Text, hashed

CLOCK = "import time\nbegan = time.time()"
LOSS = "step 10 loss 0.4312"


def results(run):
    """A run is its output, or a dict of texts by `kind` or `kind name`."""
    texts = {"output": run} if isinstance(run, str) else run
    parts = [(*key.partition(" ")[::2], text.split("\n")) for key, text in texts.items()]
    return Results(texts=[Text(kind=kind, name=name, lines=lines) for kind, name, lines in parts])


def judge(first, second, changed, code="", arguments=(), keeps_values=False):
    return Expectation(results(first), results(second), [ast.parse(code)], arguments).judge(
        results(changed), keeps_values
    )


def outcome(*arguments, **options):
    verdict = judge(*arguments, **options)
    return "differs" if verdict.difference else "too little" if verdict.shortfall else "same"


@pytest.mark.parametrize(
    "changed",
    ["step 10 loss 0.4313", "step 11 loss 0.4312", "step 10 loss nan", "", f"{LOSS}\n{LOSS}", f"{LOSS}\nall done"],
)
def test_any_change_to_steady_output_is_a_difference(changed):
    assert outcome(LOSS, LOSS, LOSS) == "same"
    assert outcome(LOSS, LOSS, changed) == "differs"


def test_a_difference_quotes_both_lines():
    assert judge(LOSS, LOSS, "step 10 loss 0.5").difference == f'"step 10 loss 0.5" in its output was "{LOSS}".'


def test_rounding_is_allowed_and_owned_up_to_but_not_in_a_count():
    verdict = judge("mean 0.123456789", "mean 0.123456789", "mean 0.123456701")
    assert (verdict.difference, verdict.is_exact) == ("", False)
    assert outcome("rows 12345678.0", "rows 12345678.0", "rows 12345679.0") == "differs"


def test_a_result_that_threads_add_up_in_any_order_is_held_to_its_own_spread():
    assert outcome("loss 0.431201", "loss 0.431221", "loss 0.431250") == "same"
    assert outcome("loss 0.431201", "loss 0.431221", "loss 0.44") == "differs"


@pytest.mark.parametrize(
    "form",
    [
        "{loss} time {t:.3f}",
        "{loss} ({t:.2f}s)",
        "took {t:.1f} ms, {loss}",
        "{loss} {t:.1f} images/s",
        "{loss} elapsed={t:9.3f}",
        "2027-01-04 10:11:{s:02},123 INFO {loss}",
        "[10:11:{s:02}] {loss}",
        "{now:.3f} {loss}",
        "{loss} rss {t:.0f} MB",
        "pid {s}1 {loss} <Model at 0x7f00000000{s:02}>",
        "{{'train_runtime': {t:.4f}, 'train_samples_per_second': {t:.1f}}} {loss}",
        "3/8 ━━━━━━━━━━ {s}s {s}ms/step - loss: {t:.4f}\n8/8 ━━━━━━━━━━ {s}s {s}us/step - {loss}",
        " 40%|████      | 4/10 [00:0{s}<00:01]\r100%|██████████| 10/10 [00:0{s}<00:00, {t:.2f}it/s, {loss}]",
    ],
)
def test_times_and_other_accidents_are_passed_over_but_the_result_beside_them_is_not(form):
    rng = random.Random(0)

    def run(second, loss=LOSS):
        return form.format(loss=loss, t=rng.uniform(1, 900), s=second, now=time.time() + second)

    assert outcome(run(1), run(2), run(3)) == "same"
    assert outcome(run(1), run(2), run(3, "step 10 loss 0.5")) == "differs"


@pytest.mark.parametrize(
    "printing",
    [
        'print(f"{line} in {took:.0f}s, peak {rss()} MB, speed {speed} m/s")',
        'print(line, "in", round(took), "s, peak", rss(), "MB, speed", speed, "m/s")',
        'print(f"{line} in {time.time() - began:.0f}s, peak {rss()} MB", f"speed {speed} m/s")',
    ],
)
def test_a_reading_may_change_even_if_both_originals_agree_but_a_result_with_such_a_name_may_not(printing):
    code = f"{CLOCK}\ntook, speed = time.time() - began, 47\ndef rss():\n    return getrusage(0).ru_maxrss\n{printing}"
    twice = [f"{LOSS} in 5s, peak 512 MB, speed 47.0 m/s"] * 2
    assert outcome(*twice, f"{LOSS} in 4s, peak 90 MB, speed 47.0 m/s", code) == "same"
    assert outcome(*twice, f"{LOSS} in 5s, peak 512 MB, speed 39.9 m/s", code) == "differs"
    assert outcome(*twice, f"{LOSS} in 4s, peak 512 MB, speed 47.0 m/s", "time.sleep(1)") == "differs"


def test_lines_that_workers_deliver_in_any_order_are_compared_as_a_set():
    lines = [f"shard {number} mean 0.{number}7" for number in range(4)]
    runs = ["\n".join(order) for order in (lines, lines[::-1], lines[1:] + lines[:1])]
    assert outcome(*runs) == "same"
    assert outcome(*runs[:2], runs[2].replace("0.27", "0.28")) == "differs"


@pytest.mark.parametrize("folders", [("1799080001", "1799080009", "1799080017"), ("a1b2c3d4", "0f9e8d7c", "55aa66bb")])
def test_a_folder_that_is_named_anew_in_each_run_is_matched(folders):
    runs = [{"output": f"saved to runs/{name}/a.txt", f"file runs/{name}/a.txt": "0.731"} for name in folders]
    assert outcome(*runs) == "same"
    assert outcome(*runs[:2], runs[2] | {f"file runs/{folders[2]}/a.txt": "0.5"}) == "differs"


def test_a_file_that_cannot_be_compared_leaves_too_little_if_the_change_may_throw_values_away():
    runs = [{"output": LOSS, "file model.h5": hashed(digest)} for digest in "abc"]
    assert outcome(*runs, CLOCK) == "too little"
    assert judge(*runs, keeps_values=True).not_compared == ["what varies by itself in model.h5"]
    assert outcome(*runs, keeps_values=True) == "same"


def write_gzip(path, values, now):
    with gzip.GzipFile(path, "wb", mtime=now) as file:
        file.write(repr(values).encode())


def write_pickle(path, values, now):
    path.write_bytes(pickle.dumps({"saved": now + 0.5, "values": values}))


def write_checkpoint(path, values, now):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"saved": now + 0.5, "values": values}, 2))
        archive.writestr("archive/data/0", bytes(8))


def write_database(path, values, now):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table scores (at, score)")
        date = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now))
        database.executemany("insert into scores values (?, ?)", [(date, value) for value in values])


@pytest.mark.parametrize("write", [write_gzip, write_pickle, write_checkpoint, write_database])
def test_a_date_in_a_binary_file_does_not_hide_the_results_beside_it(tmp_path, write):
    def run(second, values=(0.25, 0.731)):
        write(tmp_path / str(second), values, int(time.time()) + second)
        return {"file saved": "\n".join(lines_of(tmp_path / str(second)))}

    first, second = run(1), run(2)
    assert outcome(first, second, run(3)) == "same"
    assert outcome(first, second, run(4, (0.731,))) == outcome(first, second, run(5, (0.25, 0.7))) == "differs"


@pytest.mark.parametrize(
    "output", ["", "done", "step 0\nstep 10\nstep 20", "ran 400 steps at rate 0.01", "using 7 workers", "mean 0.0"]
)
def test_counts_and_settings_are_no_results(output):
    assert outcome(output, output, output, "STEPS, RATE = 400, 1e-2", ["--workers=7"]) == "too little"


def test_a_result_that_varies_by_itself_leaves_too_little_even_beside_a_steady_one():
    runs = [f"{LOSS}\naccuracy {value}" for value in (0.81, 0.73, 0.12)]
    assert "its output differs between two runs" in judge(*runs).shortfall
    losses = [{"output": LOSS, "loss a.py::loss": value} for value in ("0.81", "0.73", "0.12")]
    assert "`loss` in a.py differs" in judge(*losses, CLOCK).shortfall


def test_a_nameless_number_may_be_a_time_if_the_code_reads_a_clock_and_that_is_said():
    verdict = judge(*(f"10 0.4312 {seconds}" for seconds in (1.51, 1.72, 1.33)), CLOCK)
    assert (verdict.difference, verdict.shortfall) == ("", "")
    assert verdict.not_compared == ["what varies by itself in its output"]


def test_the_mean_of_an_emptied_list_of_times_is_a_difference():
    assert outcome(*(f"{LOSS} latency {value}" for value in (1.5, 1.7, "nan")), CLOCK) == "differs"


def test_a_library_may_stop_warning_but_the_program_may_not_stop_logging():
    code = 'log.info("final score %.3f", score)'
    original = {"log": "WARNING: 5 out of the last 5 calls retraced\nINFO final score 0.731"}
    assert outcome(original, original, {"log": "INFO final score 0.731\nW0000 new"}, code) == "same"
    assert outcome(original, original, {"log": "INFO final score 0.000"}, code) == "differs"
    assert outcome(original, original, {"log": ""}, code) == "differs"


@pytest.mark.parametrize(
    "logging",
    [
        'log.info("step %d loss %.4f", step, loss)',
        'log.info("step %d loss %.4f" % (step, loss))',
        'log.log(INFO, "step {} loss {:.4f}".format(step, loss))',
        'print(f"step {step} loss {loss:.4f}", file=sys.stderr)',
    ],
)
def test_a_warning_that_shares_a_word_with_the_programs_messages_is_not_its_own(logging):
    code = f'{logging}\nprint("calls", count)'
    original = {"log": f"WARNING: the last 5 calls to train_step, at step 5, were traced\n{LOSS}"}
    assert outcome(original, original, {"log": LOSS}, code) == "same"
    assert outcome(original, original, {"log": ""}, code) == "differs"


def test_files_are_results():
    original = {"file model.pt": hashed("1234"), "file empty.txt": ""}
    assert judge(original, original, original).compared == ["model.pt"]
    assert judge(original, original, original | {"file model.pt": hashed("99")}).difference.endswith("other contents.")
    assert judge(original, original, {"file model.pt": hashed("1234")}).difference.startswith("empty.txt is no")
    assert judge(original, original, original | {"file more.txt": "1"}).difference == "more.txt has new contents."


def test_losses_show_what_the_output_rounds_away():
    original = {"output": "accuracy 0.98", "loss a.py:main:loss": "0.9\n0.51"}
    assert outcome(original, original, original | {"loss a.py:main:loss": "0.9\n0.52"}) == "differs"
    assert outcome(original, original, original | {"loss a.py:main:loss": "0.9"}) == "differs"
    assert outcome(original, original, {"output": "accuracy 0.98"}) == "same"  # The variable has another name now.


def test_other_values_count_only_where_there_is_nothing_else():
    original = {"value a.py:run:x": "0.25\n0.75"}
    changed = {"value a.py:run:x": "0.25\n0.5"}
    assert (outcome(original, original, original), outcome(original, original, changed)) == ("same", "differs")
    assert outcome(original, original, {}) == "too little"
    assert outcome(*(run | {"output": LOSS} for run in (original, original, changed))) == "same"
