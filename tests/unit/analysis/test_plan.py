"""The remedies and the plan of a job that ran out of memory, from made-up samples."""

import random

import pytest
from msgspec.structs import replace

from leakrepro.record.model import Settings
from leakrepro.record.peak import Forward, Level, PeakSample, Training
from leakrepro.units import GIB, MIB
from leakrepro.views.content.peak import facts
from tests.support import record_of

IMPORTS = 300 * MIB
STEADY = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def adam(parameters, **fields):
    largest = parameters // 10
    usual = {"trainable": parameters, "largest": largest, "optimizer": "AdamW", "parameter_groups": 2, "batch": 32}
    sizes = {"state": 2 * parameters, "update": 2 * largest, "adafactor_state": 0, "adafactor_update": largest}
    return Training(**usual | sizes | fields)


def record_with(training, parts, limit, outcome="out-of-memory", levels=(), environment=STEADY, **fields):
    in_use = IMPORTS + sum(parts.values())
    fields = {"phase": "forward", "details": {"imports": IMPORTS}, **fields}
    polled = PeakSample(
        device="cpu", method="polled", in_use=in_use, resident=in_use, parts=parts, training=training, **fields
    )
    samples = [polled, replace(polled, method="followed", levels=list(levels))] if levels else [polled]
    return record_of(
        live=[] if outcome == "out-of-memory" else [IMPORTS] * 60,
        heap_free=[] if outcome == "out-of-memory" else [0] * 60,
        outcome=outcome,
        peak_samples=samples,
        peak_bytes=in_use,
        environment=environment,
        settings=Settings(steps=None, device="cpu", seed=0, threads=1, memory_limit_bytes=limit, explain=True),
    )


def killed_in_forward(training, limit, activations, **fields):
    """The job would have had these activations at the end of its forward pass."""
    seen = min(activations, limit - IMPORTS - training.trainable)
    forward = Forward(phase="forward", share=seen / activations, seen=seen, share_in_blocks=1, blocks=8)
    parts = {"parameters": training.trainable, "activations": seen}
    return record_with(training, parts, limit, **{"forward": forward, **fields})


def advice_of(record):
    return {remedy.name: remedy.advice for remedy in record.peak_breakdown.remedies}


def savings_of(record):
    return {remedy.name: remedy.bytes / MIB for remedy in record.peak_breakdown.remedies}


def test_gradients_and_state_are_still_to_come_in_the_first_forward_pass():
    record = killed_in_forward(adam(300 * MIB), 2048 * MIB, 4000 * MIB)
    assert record.peak_breakdown.to_come == {"gradients": 300 * MIB, "optimizer": 600 * MIB}
    assert "300 MiB of gradients and 600 MiB of optimizer state" in " ".join(record.diagnosis.evidence)


def test_state_that_was_made_since_the_last_inventory_is_not_to_come():
    parts = {"parameters": 300 * MIB, "activations": 500 * MIB}
    found = record_with(adam(300 * MIB), parts, 1100 * MIB, phase="optimizer").peak_breakdown
    assert (found.parts["gradients"], found.parts["optimizer"]) == (300 * MIB, 200 * MIB)
    assert found.to_come == {"optimizer": 400 * MIB}


def test_nothing_is_to_come_of_a_run_that_ended():
    parts = {"parameters": 300 * MIB, "activations": 500 * MIB}
    found = record_with(adam(300 * MIB), parts, 4096 * MIB, outcome="completed").peak_breakdown
    assert (found.to_come, found.plan) == ({}, None)


@pytest.mark.parametrize(("limit", "can_fit"), [(1400, False), (1499, False), (1700, True)])
def test_it_says_first_that_no_batch_size_can_fit(limit, can_fit):
    """The imports, the parameters, their gradients and Adam's state come to 1,500 MiB."""
    record = killed_in_forward(adam(300 * MIB), limit * MIB, 4000 * MIB)
    assert record.diagnosis.evidence[0].startswith("No batch size can fit") != can_fit
    assert ("smaller-optimizer" in [change.name for change in record.peak_breakdown.plan.changes]) != can_fit


def test_a_job_that_nothing_can_save_gets_no_changes():
    record = killed_in_forward(adam(600 * MIB), 1200 * MIB, 4000 * MIB)
    assert record.peak_breakdown.plan.changes == []
    assert record.diagnosis.fix.startswith("Give it more memory")


def needed(parameters, activations, changes):
    """What the made-up job needs, by arithmetic of its own. Its eight layers are alike."""
    state = 0 if "smaller-optimizer" in changes else 2 * parameters
    activations /= changes.get("smaller-batch") or 1
    kept = activations / 8 if "checkpointing" in changes else activations
    passes = kept + parameters if "smaller-batch" in changes else max(kept, parameters)
    update = parameters + {None: 2, "adafactor": 1, "sgd": 0}[changes.get("smaller-optimizer")] * parameters / 10
    return IMPORTS + parameters + state + max(passes, update)


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_is_enough_and_has_no_change_to_spare(seed):
    draw = random.Random(seed)
    parameters, activations = draw.randint(10, 500) * MIB, draw.randint(2000, 20_000) * MIB
    limit = IMPORTS + round(parameters * draw.uniform(2.8, 8)) + 200 * MIB
    activations += limit
    training = adam(parameters, batch=draw.choice([48, 64, 100, 97, 256]))
    plan = killed_in_forward(training, limit, activations).peak_breakdown.plan
    changes = {change.name: change.choice for change in plan.changes}
    assert changes
    assert needed(parameters, activations, changes) <= plan.planned_bytes <= limit
    for spared in changes:
        others = {name: choice for name, choice in changes.items() if name != spared}
        assert needed(parameters, activations, others) > 0.75 * limit


def test_a_forward_pass_of_unknown_length_is_not_passed_off_as_known():
    record = killed_in_forward(adam(10 * MIB), 1000 * MIB, 4000 * MIB, forward=Forward())
    lines = [text for _, text in facts(record)]
    assert record.peak_breakdown.basis == "partial"
    assert any(text.startswith("At least") for text in lines)
    assert "The rest of the step is not known" in lines[-1]


def test_the_output_ends_with_the_plan_and_its_costs():
    rows = facts(killed_in_forward(adam(300 * MIB), 1400 * MIB, 4000 * MIB))
    plan = [text for _, text in rows[[label for label, _ in rows].index("Plan") :]]
    assert [text[:2] for text in plan[1:-1] if "Cost: " in text] == ["1.", "2."]
    assert plan[-1].startswith("Predicted:")
    assert "fits" not in " ".join(plan)


@pytest.mark.parametrize(
    ("fields", "remedy", "words"),
    [
        (
            {"trainer": "transformers", "accumulation": 3},
            "smaller-batch",
            "per_device_train_batch_size=16 and gradient_accumulation_steps=6",
        ),
        ({"trainer": "transformers"}, "smaller-optimizer", 'optim="adafactor" in TrainingArguments.'),
        ({"trainer": "transformers", "parameter_groups": 1}, "smaller-optimizer", "give the Trainer no optimizer"),
        ({"trainer": "transformers", "has_checkpointing_option": True}, "checkpointing", "gradient_checkpointing=True"),
        (
            {"trainer": "transformers", "has_checkpointing_option": True, "has_frozen": True},
            "checkpointing",
            '{"use_reentrant": False}',
        ),
        ({"trainer": "transformers"}, "checkpointing", "torch.utils.checkpoint"),
        ({"has_checkpointing_method": True}, "checkpointing", "gradient_checkpointing_enable"),
        ({"trainer": "lightning"}, "smaller-batch", "accumulate_grad_batches=2"),
        ({"trainer": "lightning"}, "smaller-optimizer", "configure_optimizers"),
        ({"trainer": "keras"}, "smaller-batch", "Give fit batch_size=16."),
        ({"trainer": "keras", "batch": 0}, "smaller-batch", "of the dataset"),
        ({"batch": 0}, "smaller-batch", "Halve the batch, and accumulate"),
        ({"adafactor_state": 150 * MIB}, "smaller-optimizer", "SGD"),
    ],
)
def test_a_remedy_is_worded_for_the_loop_in_use(fields, remedy, words):
    assert words in advice_of(killed_in_forward(adam(100 * MIB, **fields), 1500 * MIB, 4000 * MIB))[remedy]


@pytest.mark.parametrize("trainer", ["", "keras"])
def test_other_work_beside_a_model_gets_no_plan_for_its_batch(trainer):
    """A table is merged after the training has ended."""
    parts = {"parameters": 50 * MIB, "optimizer": 100 * MIB, "activations": 1000 * MIB}
    found = record_with(adam(50 * MIB, trainer=trainer), parts, 1450 * MIB, phase=None).peak_breakdown
    assert (found.plan, found.to_come, [remedy.name for remedy in found.remedies]) == (None, {}, ["smaller-pieces"])


def test_a_job_that_trains_without_an_optimizer_is_not_told_to_drop_its_graph():
    parts = {"parameters": 50 * MIB, "activations": 1000 * MIB}
    record = record_with(Training(), parts, 1350 * MIB, traits={"builds_graph": 1, "largest_activation": 30 * MIB})
    assert list(advice_of(record)) == ["smaller-batch"]


def test_a_plan_leaves_room_for_the_state_of_an_unknown_optimizer():
    known, unknown = adam(100 * MIB), adam(100 * MIB, optimizer="Sophia", state=None, update=None)
    plans = [killed_in_forward(training, 1500 * MIB, 4000 * MIB).peak_breakdown for training in (known, unknown)]
    assert plans[1].plan.planned_bytes >= plans[0].plan.planned_bytes
    assert "optimizer" not in plans[1].to_come


def test_a_step_that_was_not_followed_is_as_high_as_the_run_showed():
    parts = {"parameters": 10 * MIB, "optimizer": 20 * MIB, "activations": 800 * MIB}
    forward = Forward(phase="forward", share=0.5, seen=600 * MIB)
    record = record_with(adam(10 * MIB), parts, 4 * GIB, "completed", phase="backward", forward=forward)
    assert savings_of(record)["smaller-batch"] == pytest.approx(400, abs=15)


def test_a_batch_of_one_is_not_halved():
    assert "smaller-batch" not in advice_of(killed_in_forward(adam(100 * MIB, batch=1), 1500 * MIB, 4000 * MIB))


def on_a_gpu(parameters, allocated, free, asked):
    error = (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked} GiB. GPU 0 has a total capacity of "
        f"24 GiB of which {free} GiB is free. Of the allocated memory {allocated} GiB is allocated by PyTorch, and "
        "0 bytes is reserved by PyTorch but unallocated."
    )
    parts = {"parameters": parameters * GIB, "activations": (allocated - parameters) * GIB}
    sample = PeakSample(
        device="gpu",
        method="polled",
        phase="forward",
        in_use=allocated * GIB,
        parts=parts,
        training=adam(parameters * GIB),
    )
    return record_of(
        outcome="out-of-memory", exhausted="gpu", peak_samples=[sample], traceback=error
    ).peak_breakdown.plan


def test_a_gpus_limit_is_what_the_job_had_and_what_was_free():
    """One huge request fails while the GPU is nearly empty."""
    plan = on_a_gpu(parameters=1, allocated=2, free=20, asked=40)
    assert (plan.limit_bytes, plan.no_batch_fits) == (22 * GIB, False)
    assert [change.name for change in plan.changes] == ["smaller-batch"]
    assert on_a_gpu(parameters=7, allocated=22, free=0, asked=1).no_batch_fits


def test_a_job_that_was_killed_below_the_stated_limit_is_planned_for_what_it_had():
    parts = {"parameters": 300 * MIB, "activations": 600 * MIB}
    forward = Forward(phase="forward", share=0.5, seen=600 * MIB)
    plan = record_with(adam(300 * MIB), parts, 8 * GIB, forward=forward).peak_breakdown.plan
    assert (plan.limit_bytes, plan.no_batch_fits) == (1200 * MIB, False)


def followed(training, *levels, **fields):
    levels = [Level(phase, *(size * MIB for size in sizes)) for phase, *sizes in levels]
    top = max(levels, key=lambda level: level.activations + level.gradients)
    parts = {"parameters": training.trainable, "optimizer": training.state}
    parts |= {"activations": top.activations, "gradients": top.gradients}
    return record_with(training, parts, 8192 * MIB, "completed", levels, phase=top.phase, **fields)


def test_a_saving_ends_where_another_part_of_the_step_becomes_the_peak():
    """The end of the backward pass has the gradients, and the two of a tied weight with their sum."""
    record = followed(adam(300 * MIB), ("backward", 900, 0, 0, 700), ("backward", 450, 300, 450))
    assert savings_of(record)["checkpointing"] == 150


def test_checkpointing_is_advised_with_the_setting_that_it_needs():
    levels = ("backward", 900, 0, 0, 700), ("backward", 10, 300)
    assert "MALLOC_MMAP_THRESHOLD_=" in advice_of(followed(adam(300 * MIB), *levels, environment={}))["checkpointing"]
    assert "MALLOC" not in advice_of(followed(adam(300 * MIB), *levels))["checkpointing"]


def test_accumulation_keeps_the_gradients_so_it_may_save_nothing():
    assert "smaller-batch" not in savings_of(followed(adam(300 * MIB), ("backward", 500, 0), ("backward", 10, 300)))


@pytest.mark.parametrize(
    ("fields", "applies"),
    [
        ({}, True),
        ({"clips_gradients": True}, False),
        ({"trainer": "transformers"}, False),
        ({"optimizer": "Lion"}, False),
    ],
)
def test_a_sparse_gradient_is_advised_only_where_nothing_would_reject_it(fields, applies):
    record = followed(adam(300 * MIB, **fields), ("optimizer", 600, 300, 600, 0, 0, 0, 300))
    assert ("sparse-gradients" in savings_of(record)) == applies
