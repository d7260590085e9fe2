"""What counts as the same results, and when there is too little to compare."""

import ast
import random
import time

import pytest

from leakrepro.experiments.fix.results.expectation import Expectation
from leakrepro.experiments.fix.results.texts import Results, Text

CLOCK = "import time\nbegan = time.time()"
LOSS = "step 10 loss 0.4312"


def results(run):
    """A run is its output, or a dict of texts by `kind` or `kind name`."""
    texts = {"output": run} if isinstance(run, str) else run
    parts = [(*key.partition(" ")[::2], text.split("\n")) for key, text in texts.items()]
    return Results(
        texts=[Text(kind=kind, name=name, lines=lines, is_hashed=name.endswith(".pt")) for kind, name, lines in parts]
    )


def judge(first, second, changed, code="", arguments=()):
    return Expectation(results(first), results(second), [ast.parse(code)], arguments).judge(results(changed))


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


def test_a_rough_time_or_a_reading_of_memory_may_change_even_if_both_originals_agree():
    twice = [f"{LOSS} in 5s, peak 512 MB"] * 2
    assert outcome(*twice, f"{LOSS} in 4s, peak 90 MB", CLOCK + "\nresource.getrusage(0)") == "same"
    assert outcome(*twice, f"{LOSS} in 4s, peak 512 MB") == "differs"  # It reads no clock, so that is a result.
    assert outcome(*twice, f"{LOSS} in 5s, peak 90 MB", CLOCK) == "differs"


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


def test_files_are_results():
    original = {"file model.pt": "data/0 h1234abcd9", "file empty.txt": ""}
    assert judge(original, original, original).compared == ["model.pt"]
    assert judge(original, original, original | {"file model.pt": "data/0 h99"}).difference.endswith("other contents.")
    assert judge(original, original, {"file model.pt": "data/0 h1234abcd9"}).difference.startswith("empty.txt is no")
    assert judge(original, original, original | {"file more.txt": "1"}).difference == "more.txt is new."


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
