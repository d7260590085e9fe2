"""Which of a program's options a job that is too big is given."""

import textwrap
from pathlib import Path

import pytest
from msgspec.structs import replace

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.kinds import smaller_job
from leakrepro.record.model import CommandRun
from leakrepro.record.peak import PeakBreakdown, Plan, Remedy, Training
from tests.support import record_of

SCRIPT = Path("/project/train.py")
QUARTER = Remedy(name="smaller-batch", bytes=600, choice=4)
FLAG = 'parser.add_argument("-b", "--size", type=int, default=64)\nDataLoader(data, batch_size=args.size)\n'


def changes(code, line="", planned=(QUARTER,), remedies=(), label="oversized", no_batch_fits=False, **training):
    sizes = {"limit_bytes": 1000, "needed_bytes": 1500, "floor_bytes": 100, "planned_bytes": 900}
    found = PeakBreakdown(
        bytes=1000,
        device="cpu",
        parts={},
        training=Training(**{"batch": 64} | training),
        remedies=list(remedies),
        plan=Plan(**sizes, no_batch_fits=no_batch_fits, changes=list(planned)),
    )
    record = record_of(CommandRun(argv=["python", "train.py", *line.split()]), live=[1, 2, 3])
    record = replace(record, peak_breakdown=found, verdict=replace(record.verdict, label=label))
    sources = {SCRIPT: Source(SCRIPT, textwrap.dedent(code).encode())}
    return list(smaller_job.changes(Case(record, record.diagnosis, sources, SCRIPT, SCRIPT.parent, line.split(), str)))


@pytest.mark.parametrize(
    ("code", "line", "new"),
    [
        (FLAG, "--epochs 64 -b 64", "--epochs 64 -b 16"),
        (FLAG, "--size=64", "--size=16"),
        ("", "data.batch_size=64 data.eval_batch_size=64", "data.batch_size=16 data.eval_batch_size=64"),
        ("size = int(sys.argv[2])", "wide 64", "wide 16"),
        (
            "",
            "--batch-size 64 --grad-accum-steps 2 --num-batches 64",
            "--batch-size 16 --grad-accum-steps 8 --num-batches 64",
        ),
    ],
)
def test_an_argument_that_was_given_is_changed_in_the_command(code, line, new):
    first = changes(code, line)[0]
    assert (first.arguments, first.files, first.then) == (new.split(), {}, f"python train.py {new}")
    assert (first.likelihood, first.alters_results) == (Likelihood.LIKELY, True)


@pytest.mark.parametrize(
    "code",
    [
        FLAG.replace("64", "@"),
        '@click.option("--batch-size", default=@)\ndef main(batch_size): pass\n'.replace("@c", "\0c"),
        "WIDTH, BATCH = 64, @  # sizes\nBATCHES = 64\n",
        "ROWS = @\nsize = ROWS\nmodel.fit(x, batch_size=size)\n",
        "class Config:\n    batch_size: int = @\n    val_batch_size: int = 64\n",
        'config = {"batch_size": @, "width": 64}\n',
        "train = DataLoader(a, batch_size=@)\nval_loader = DataLoader(b, batch_size=64)\n",
        "model.fit(x, batch_size=@, validation_split=0.1)\n",
        "data = data.shuffle(64).batch(@)\n",
        "def load(batch_size=64): pass\nload(batch_size=@)\n",
        "def load(batch_size=@): pass\n",
        "BATCH_SIZE = 512\nDataLoader(a, @)\n",
    ],
)
def test_a_size_in_the_code_is_patched_where_it_is_set(code):
    def with_size(size):
        return code.replace("@", str(size)).replace("\0", "@")

    first = changes(with_size(64))[0]
    assert (first.files, first.arguments, first.then) == ({SCRIPT: with_size(16).encode()}, None, "")


def test_smaller_sizes_follow_until_the_size_is_one():
    found = [(change.arguments[1], change.likelihood) for change in changes(FLAG, "-b 64")]
    assert found == list(zip(["16", "8", "2"], Likelihood, strict=True))
    assert [change.arguments[1] for change in changes(FLAG, "-b 4", batch=4)] == ["1"]


TRAINER = """
    p.add_argument("--batch", type=int, default=64)
    p.add_argument("--accum", type=int, default=1)
    p.add_argument("--optim", default="adamw_torch")
    p.add_argument("--ckpt", action="store_true")
    TrainingArguments(per_device_train_batch_size=a.batch, gradient_accumulation_steps=a.accum, optim=a.optim,
                      gradient_checkpointing=a.ckpt, bf16=False)
"""
CHECKPOINTING = Remedy(name="checkpointing", bytes=700)


def test_all_of_a_plan_is_one_change():
    others = [Remedy(name="mixed-precision", bytes=1), Remedy(name="smaller-optimizer", bytes=1, choice="adafactor")]
    first = changes(TRAINER, "--batch 64", [QUARTER, CHECKPOINTING, *others], trainer="transformers")[0]
    assert first.arguments == ["--batch", "16", "--ckpt"]
    wanted = TRAINER.replace("=1)", "=4)").replace("adamw_torch", "adafactor").replace("bf16=False", "bf16=True")
    assert first.files == {SCRIPT: textwrap.dedent(wanted).encode()}


def test_a_switch_that_keeps_the_results_comes_first_and_is_not_labelled():
    first, second, *_ = changes(TRAINER, remedies=[CHECKPOINTING])
    assert (first.description, first.alters_results) == ("Add --ckpt to the command", False)
    assert second.alters_results
    assert all("--ckpt" not in change.description for change in changes(TRAINER, "--ckpt", remedies=[CHECKPOINTING]))


def test_a_switch_that_saves_the_model_is_not_taken_for_checkpointing():
    assert changes('p.add_argument("--checkpoint", action="store_true")', planned=[CHECKPOINTING]) == []


def test_evaluation_gets_its_own_size_changed():
    pieces = Remedy(name="smaller-pieces", bytes=600, choice=2)
    first = changes("BATCH = 64\nEVAL_BATCH = 64\n", planned=[pieces], evaluation_batch=64)[0]
    assert first.files == {SCRIPT: b"BATCH = 64\nEVAL_BATCH = 32\n"}


def test_nothing_is_offered_for_a_leak_without_an_option_or_if_no_batch_fits():
    assert changes(FLAG, label="leak") == changes("x = randn(64, 64)") == []
    assert changes(FLAG, planned=[], no_batch_fits=True) == []
