"""Make the levels of a step from what was seen of it. A killed job's step is continued to its end."""

from dataclasses import replace

from msgspec.structs import replace as replace_fields

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.peak.step import Step
from leakrepro.record.peak import Basis, Forward, Level, PeakBreakdown, PeakSample, Training


def with_known_parts(sample: PeakSample) -> PeakSample:
    """Move what the job must have made since its arrays were last listed into the parts that it belongs to."""
    training, parts, details = sample.training, dict(sample.parts), dict(sample.details)
    is_updating = sample.phase == "optimizer" and sample.method == "polled" and bool(training.parameter_groups)
    is_first_update = is_updating and parts.get("optimizer", 0) < (1 - th.SAME_PEAK) * (training.state or 0)
    made = {
        "parameters": training.trainable if training.trainer == "keras" else 0,
        "gradients": training.trainable if is_first_update and parts.get("activations", 0) >= training.trainable else 0,
        "optimizer": (training.state or 0) if is_updating or training.has_state else 0,
    }
    if sample.traits.get("optimizer") and parts.get("parameters") and not training.trainer:
        made["optimizer"] = max(made["optimizer"], _trait(sample, "results") - parts["parameters"])
    for part, size in made.items():
        sources = [(details, "compiling"), (parts, "activations"), (details, "libraries")]
        for sizes, name in [(parts, "arrays"), *sources] if part == "parameters" else sources:
            moved = max(0, min(sizes.get(name, 0), size - parts.get(part, 0)))
            if moved:
                sizes[name], parts[part] = sizes[name] - moved, parts.get(part, 0) + moved
    return replace_fields(sample, parts=parts, details=details)


def to_come(found: PeakBreakdown, sample: PeakSample) -> dict[str, int]:
    """The parts that a job which ran out of memory had yet to make. Activations count only if a compiler gave them."""
    training, parts = sample.training, found.parts
    if found.phase == "evaluation":
        return {}
    sizes = {"optimizer": (training.state or 0) - parts["optimizer"]}
    if "temporaries" in sample.traits and parts["parameters"]:
        sizes["activations"] = _trait(sample, "temporaries") + _trait(sample, "undonated") - parts["activations"]
    elif found.phase in ("forward", "backward") or sizes["optimizer"] > th.SAME_PEAK * training.trainable:
        sizes = {"gradients": training.trainable - parts["gradients"], **sizes}
    return {part: size for part, size in sizes.items() if size > th.SAME_PEAK * parts["parameters"]}


def step_of(
    found: PeakBreakdown, sample: PeakSample, followed: PeakSample | None, has_died: bool, has_stepped: bool
) -> Step | None:
    """Return the step that the peak is in, or None if it is in no step of a model."""
    training, parts = sample.training, found.parts
    is_building = has_died and found.phase == "compiling" and training.trainer == "keras"
    if found.phase in ("loading", "compiling") and not is_building:
        return None
    if not parts["parameters"]:
        return None
    seen = parts["activations"] + found.other.get("operation", 0) + _unmet_request(found)
    is_training = bool(training.trainable or parts["optimizer"] or parts["gradients"] or "temporaries" in sample.traits)
    is_inference = found.phase == "forward" and not is_training and not sample.traits.get("builds_graph")
    if found.phase == "evaluation" or is_inference:
        return _evaluation(sample, seen, has_died)
    state = max(parts["optimizer"], training.state or 0) if has_died else parts["optimizer"]
    step = Step("eager", "measured", [], training, state)
    if followed and followed.levels and _covers(followed.levels, found, seen):
        return replace(step, levels=_with_update(followed.levels, training) if has_died else followed.levels)
    if found.phase is None and not _is_in_step(sample, seen):
        return None
    if training.parameter_groups and (has_died or sample.forward.share):
        step = _eager_forecast(step, found, sample, seen)
        return step if has_died or found.phase == "optimizer" else _as_high_as(step, seen + parts["gradients"])
    return _compiled(step, found, sample, seen, is_cut_short=has_died and not has_stepped)


def _is_in_step(sample: PeakSample, seen: int) -> bool:
    """Whether a peak outside a model's passes is the step's, and not that of other work beside the model."""
    in_compiled_step = _trait(sample, "temporaries") + _trait(sample, "undonated")
    keeps_graph = _trait(sample, "largest_activation") >= th.PEAK_LINE * seen > 0
    is_lasting = seen < th.PEAK_PART * sample.in_use  # A pool keeps a step's peak after the step has ended.
    return bool(sample.traits.get("runs_model")) or keeps_graph or is_lasting or in_compiled_step > th.MOST * seen


def _trait(sample: PeakSample, name: str) -> int:
    return int(sample.traits.get(name, 0))


def _unmet_request(found: PeakBreakdown) -> int:
    """The bytes of a request that was refused. One that was granted, and then killed the job, is among the parts."""
    asked = found.asked_bytes or 0
    return asked if found.device == "gpu" or asked > found.parts["activations"] else 0


def _covers(levels: list[Level], found: PeakBreakdown, seen: int) -> bool:
    """Whether the followed step is like the one with the peak. A later step may have had a longer input."""
    if found.phase == "optimizer":
        return True
    most = max(level.activations + level.gradients for level in levels)
    return seen + found.parts["gradients"] <= most * (1 + th.PEAK_PART) + th.IN_USE.jump


def _update(training: Training) -> Level:
    """An unknown optimizer is taken to need as much as Adam."""
    temporaries = th.UPDATE_COPIES * training.largest if training.update is None else training.update
    return Level("optimizer", temporaries, training.trainable, fixed=temporaries)


def _with_update(levels: list[Level], training: Training) -> list[Level]:
    return [*levels, _update(training)]


def _eager_forecast(step: Step, found: PeakBreakdown, sample: PeakSample, seen: int) -> Step:
    """Work out a step of PyTorch from the part of the forward pass that ran, and from the model's parameters."""
    training, forward = sample.training, sample.forward
    if forward.phase == "evaluation":
        forward = Forward(most=forward.most)
    basis: Basis = "estimated"
    if forward.share:
        body = max(forward.seen / forward.share, forward.most - th.HEAD_COPIES * forward.head)
    elif found.phase in ("backward", "optimizer"):
        body = forward.most or (seen if found.phase == "backward" else 0)
    else:
        body, basis = max(seen, forward.most), "partial"
    in_blocks = body * forward.share_in_blocks
    block = in_blocks / forward.blocks if forward.blocks else 0
    recomputable = max(0, in_blocks - forward.blocks * forward.block_input)
    # A plain loop usually keeps the head's output in a variable, and a trainer does not.
    head = (th.HEAD_COPIES + (not training.trainer)) * forward.head
    layer = th.BACKWARD_COPIES * min(_trait(sample, "largest_activation"), block or body)
    stored = training.trainable if training.accumulation > 1 else 0
    # The two gradients of a tied weight are added up in a third array.
    last = max(training.largest, 3 * training.tied)

    def level(by_batch: float, gradients: int, fixed: int, recomputable: float = 0) -> Level:
        return Level("backward", round(by_batch) + fixed, gradients, fixed, round(max(0, recomputable)))

    levels = [
        level(body + head, stored, 0, recomputable),
        level(body + forward.head, stored, training.largest, recomputable),
        level(
            body + layer, stored or training.trainable // max(1, forward.blocks), training.tied, recomputable - block
        ),
        level(block + layer, training.trainable - (0 if stored else training.tied), training.tied),
        level(0, stored or training.trainable - training.largest, last),
    ]
    if found.phase in (None, "forward") and not forward.share:
        levels.append(level(seen, found.parts["gradients"], 0))
    return replace(step, basis=basis, levels=_with_update(levels, training))


def _as_high_as(step: Step, height: int) -> Step:
    """A run that ended has shown its peak, so only the shape of its step needs to be worked out."""
    top = max(step.levels, key=lambda level: level.activations - level.fixed)
    return step.scaled(max(0, height - top.gradients - top.fixed) / max(1, top.activations - top.fixed))


def _compiled(step: Step, found: PeakBreakdown, sample: PeakSample, seen: int, is_cut_short: bool) -> Step:
    """In a compiled step, only the sum of the temporaries is known. The gradients are among them."""
    parameters = found.parts["parameters"]
    undonated = _trait(sample, "undonated")
    if undonated < (1 - th.SAME_PEAK) * (parameters + step.state):
        undonated = 0
    if "temporaries" in sample.traits:  # XLA's figure leaves out what an operation allocates for itself.
        written = _written(found, sample) - sum(sample.details.get(name, 0) for name in ("compiling", "libraries"))
        temporaries = max(_trait(sample, "temporaries"), min(seen, written) - undonated)
    elif step.training.trainer == "keras":
        return _of_keras(step, step.training.trainable or parameters, _written(found, sample), is_cut_short)
    else:
        temporaries = max(0, seen + found.parts["gradients"] - undonated)
    # The update's temporaries are not the batch's, and can take a few times the parameters.
    is_batch_measured = temporaries > (1 + th.UPDATE_COPIES) * parameters and found.phase != "optimizer"
    return replace(
        step,
        kind="compiled",
        basis="partial" if is_cut_short and "temporaries" not in sample.traits else "measured",
        levels=[Level(None, temporaries, 0, fixed=min(temporaries, parameters))],
        undonated=undonated,
        is_batch_measured=is_batch_measured,
    )


def _written(found: PeakBreakdown, sample: PeakSample) -> int:
    """The step's memory that is resident. A pool or a compiled step's one buffer is only partly written to."""
    lasting = sum(found.parts[part] for part in ("parameters", "optimizer", "arrays", "python"))
    return max(0, sample.in_use - sample.details.get("imports", 0) - lasting)


def _of_keras(step: Step, gradients: int, seen: int, is_cut_short: bool) -> Step:
    """TensorFlow's temporaries are all in one pool. The layers' shapes tell how many of them are the batch's."""
    training = step.training
    outputs = round(th.KERAS_OUTPUT_COPIES * training.sample_outputs * training.batch)
    if outputs > gradients or (not outputs and seen > (1 + th.UPDATE_COPIES) * gradients):
        by_batch, update, is_batch_measured = max(0, seen - gradients), 0, True
    elif outputs:
        by_batch, update, is_batch_measured = outputs, max(0, seen - gradients), False
    else:
        by_batch, update, is_batch_measured = max(0, seen - gradients), 0, False
    basis: Basis = "measured"
    if is_cut_short:
        basis = "estimated" if outputs else "partial"
        by_batch, update = max(by_batch, outputs), max(update, th.BACKWARD_COPIES * training.largest)
    levels = [Level(None, by_batch, gradients), Level("optimizer", update, gradients, fixed=update)]
    return replace(step, kind="compiled", basis=basis, levels=levels, is_batch_measured=is_batch_measured)


def _evaluation(sample: PeakSample, seen: int, has_died: bool) -> Step:
    forward, has_graph = sample.forward, bool(sample.traits.get("builds_graph"))
    working = 2 * _trait(sample, "largest_activation")  # an operation's input and its output
    basis: Basis = "measured"
    if has_died:
        is_known = has_graph and forward.phase is not None and forward.share > 0
        basis = "estimated" if is_known else "partial"
        working = max(2 * working, th.HEAD_COPIES * forward.head)
        seen = max(seen, round(forward.seen / forward.share) + working if is_known else working)
    level = Level("evaluation", seen, 0, recomputable=max(0, seen - working) if has_graph else 0)
    return Step("evaluation", basis, [level], sample.training)
