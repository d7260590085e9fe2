"""Remedies and the plan in sentences. A remedy is worded as the arguments of the trainer that the job uses."""

from collections.abc import Callable

from msgspec.structs import replace

from leakrepro.analysis import allocator
from leakrepro.messages.peak import PART_NAMES
from leakrepro.record.peak import Basis, PeakBreakdown, Plan, Remedy, Training
from leakrepro.units import format_size

Wording = tuple[str, str]  # the advice, and its cost
_FRAGMENTING = ("smaller-batch", "smaller-pieces", "mixed-precision", "no-grad")
_TRAINERS_OWN_GROUPS = 2  # The Trainer's own optimizer has one group with weight decay, and one without.


def with_advice(found: PeakBreakdown) -> PeakBreakdown:
    plan = found.plan and replace(found.plan, changes=[_worded(found, change) for change in found.plan.changes])
    return replace(found, remedies=[_worded(found, remedy) for remedy in found.remedies], plan=plan)


def _worded(found: PeakBreakdown, remedy: Remedy) -> Remedy:
    wording = _WORDINGS[remedy.name]
    advice, cost = wording if isinstance(wording, tuple) else wording(found, found.training or Training(), remedy)
    if remedy.choice == "return-freed-memory":
        advice += f" Also set the environment variable {allocator.AS_TYPED}, or malloc keeps most of what that frees."
    return replace(remedy, advice=advice, cost=cost)


def _divide(what: str, pieces: int) -> str:
    return f"Halve {what}" if pieces == 2 else f"Divide {what} by {pieces}"


def _smaller_batch(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    pieces = int(remedy.choice or 2)
    batch, accumulation = training.batch // pieces, training.accumulation * pieces
    cut = f"Set batch_size={batch} in the training DataLoader" if batch else _divide("the batch", pieces)
    cost = f"An update takes {pieces} times as many passes, which is slower if they are small."
    if training.has_batch_norm:
        cost += " Batch normalization sees fewer samples, which changes the results."
    noisier = "Each update sees fewer samples, so the learning rate may need to be lower."
    if training.trainer == "transformers":
        arguments = f"per_device_train_batch_size={batch} and gradient_accumulation_steps={accumulation}"
        return f"Set {arguments} in TrainingArguments.", cost
    if training.trainer == "lightning":
        return f"{cut}, and give the Trainer accumulate_grad_batches={accumulation}.", cost
    if training.trainer == "keras":
        return (
            f"Give fit batch_size={batch}." if batch else f"{_divide('the batch size of the dataset', pieces)}.",
            noisier,
        )
    if not training.parameter_groups:
        return f"{cut}.", noisier
    return f"{cut}, and accumulate gradients over {pieces} batches.", cost


def _smaller_pieces(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    pieces = int(remedy.choice or 2)
    batch, cost = training.evaluation_batch // pieces, "It is slower if the pieces are small."
    if batch and training.trainer == "transformers":
        return f"Set per_device_eval_batch_size={batch} in TrainingArguments.", cost
    if batch and training.trainer == "keras":
        return f"Give evaluate or predict batch_size={batch}, or give fit validation_batch_size={batch}.", cost
    if found.training:
        return f"{_divide('the batch that is evaluated', pieces)}.", cost
    return "Work on half as much at a time.", cost


def _mixed_precision(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    advice = {
        "transformers": "Set bf16=True in TrainingArguments.",
        "lightning": 'Give the Trainer precision="bf16-mixed".',
    }.get(training.trainer, "Run the forward pass and the loss under torch.autocast, in bfloat16.")
    hardware = "a GPU" if found.device == "gpu" else "a CPU"
    return advice, f"The results change slightly. It is slow on {hardware} that has no bfloat16 instructions."


def _checkpointing(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    cost = "Those layers are computed twice, so a step takes about a third longer."
    if training.has_checkpointing_method and not training.has_checkpointing_option:
        arguments = '{"use_reentrant": False}'
        return f"Call gradient_checkpointing_enable({arguments}) on the transformers model, in train mode.", cost
    if not training.has_checkpointing_option:
        layers = f"each layer in `{found.layers}`" if found.layers else "each of the repeated layers"
        return f"Call {layers} through torch.utils.checkpoint.checkpoint, with use_reentrant=False.", cost
    # The other kind of checkpoint raises if nothing before it is trained.
    kind = ' and gradient_checkpointing_kwargs={"use_reentrant": False}' if training.has_frozen else ""
    return f"Set gradient_checkpointing=True{kind} in TrainingArguments.", cost


def _smaller_optimizer(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    is_sgd = remedy.choice == "sgd"
    cost = "It often learns much more slowly" if is_sgd else "It learns differently"
    cost += ", and needs a learning rate of its own."
    optimizer = "torch.optim.SGD, without momentum" if is_sgd else "torch.optim.Adafactor"
    if training.trainer == "transformers":
        own = "" if training.parameter_groups == _TRAINERS_OWN_GROUPS else ", and give the Trainer no optimizer"
        return f'Set optim="{remedy.choice}" in TrainingArguments{own}.', cost
    if training.trainer == "lightning":
        return f"Have configure_optimizers return {optimizer}.", cost
    if training.trainer == "keras":
        return 'Give compile optimizer="sgd".', cost
    return f"Use {optimizer}." if training.parameter_groups else "Use plain SGD, which keeps no state.", cost


def _sparse_gradients(found: PeakBreakdown, training: Training, remedy: Remedy) -> Wording:
    if training.optimizer.startswith("Adam"):
        advice = "Give the embedding sparse=True, and give its weight to a torch.optim.SparseAdam of its own."
    else:
        advice = "Give the embedding sparse=True, and no weight decay."
    return advice, "Only the rows that a batch uses are updated, which can change the results."


_WORDINGS: dict[str, Wording | Callable[[PeakBreakdown, Training, Remedy], Wording]] = {
    "smaller-batch": _smaller_batch,
    "smaller-pieces": _smaller_pieces,
    "mixed-precision": _mixed_precision,
    "checkpointing": _checkpointing,
    "smaller-optimizer": _smaller_optimizer,
    "sparse-gradients": _sparse_gradients,
    "no-grad": ("Evaluate under torch.no_grad(): the graph is being kept, and no backward pass uses it.", "None."),
    "donate-arguments": (
        "Give jax.jit donate_argnums for the parameters and the optimizer's state.",
        "Their old values cannot be used after the call.",
    ),
    "memory-map": (
        "Map the data file instead of reading it all, as with numpy.load(path, mmap_mode='r').",
        "The array cannot be changed, and is read from the disk as it is used.",
    ),
    "return-freed-memory": (
        f"Set the environment variable {allocator.AS_TYPED}, so that freed arrays go back to the system.",
        "Steps can be slower, since that memory is mapped again each time.",
    ),
}


def savings(found: PeakBreakdown) -> list[str]:
    about = "At least" if found.basis == "partial" else "About"
    lines = [f"{about} {format_size(remedy.bytes)}: {remedy.advice}" for remedy in found.remedies]
    if found.may_fragment and any(remedy.name in _FRAGMENTING for remedy in found.remedies):
        lines.append(f"These savings hold with {allocator.AS_TYPED} set. Without it, they can be far off.")
    return lines


def to_come(found: PeakBreakdown) -> str:
    parts = " and ".join(f"{format_size(size)} of {PART_NAMES[part]}" for part, size in found.to_come.items())
    # Gradients that were made since the arrays were last listed are not seen.
    return f"It had yet to make {'up to ' if found.phase == 'backward' else ''}{parts}."


def no_batch_fits(plan: Plan) -> str:
    limit, floor = format_size(plan.limit_bytes), format_size(plan.floor_bytes)
    return f"No batch size can fit in {limit}: the job needs {floor} before any batch."


def first_advice(found: PeakBreakdown) -> str:
    """What to change, in short: the plan if there is one, and otherwise the remedy that saves most."""
    worded = with_advice(found)
    if worded.plan and not worded.plan.changes:
        return _nothing_is_enough(worded.plan)
    return " ".join(change.advice for change in (worded.plan.changes if worded.plan else worded.remedies[:1]))


def _nothing_is_enough(plan: Plan) -> str:
    return (
        f"Give it more memory, or use a smaller model or shorter inputs. With every remedy that applies, it may still "
        f"need {format_size(plan.planned_bytes)}."
    )


def plan_lines(plan: Plan, basis: Basis) -> list[str]:
    limit = format_size(plan.limit_bytes)
    needs = f"As it is, the job needs {'at least' if basis == 'partial' else 'about'} {format_size(plan.needed_bytes)}"
    if plan.needed_bytes <= plan.limit_bytes:
        needs = f"The job needs {format_size(plan.needed_bytes)} or more"
    if not plan.changes:
        return [f"{needs}, and no changes were found that bring it under {limit}. {_nothing_is_enough(plan)}"]
    count = {1: "one change", 2: "both changes"}.get(len(plan.changes), f"all {len(plan.changes)} changes")
    lines = [f"{needs}. To bring it under {limit}, make {count}:"]
    for number, change in enumerate(plan.changes, 1):
        size = f"{'up to' if change.name == 'return-freed-memory' else 'about'} {format_size(change.bytes)}"
        lines.append(f"{number}. {change.advice} Saves {size}. Cost: {change.cost}")
    caveat = {
        "measured": "",
        "estimated": " The step did not end, so its rest was worked out from the model.",
        "partial": " The rest of the step is not known, so this allows for several times what was seen.",
    }[basis]
    if any(change.name == "smaller-batch" for change in plan.changes):
        caveat += " A larger batch may do: `leakrepro sweep --budget` finds the largest."
    return [*lines, f"Predicted: at most {format_size(plan.planned_bytes)}, which has not been run.{caveat}"]
