# /// script
# requires-python = ">=3.7"
# dependencies = ["torch", "transformers[torch]"]
#
# [tool.leakrepro]
# title = "Trainer keeps all logits during evaluation"
# source = "https://github.com/huggingface/transformers/issues/15466"
# extra = "transformers"
# frameworks = ["torch", "transformers"]
# cause = "retained-arrays"
# signs = ["EvalLoopContainer"]
# steps = 80
# fidelity = "real-library"
# report = """With compute_metrics set, evaluating a language model runs out of memory, though the metric needs only
# each position's likeliest token."""
# mechanism = """Trainer calls compute_metrics once, at the end, so it keeps the logits of every batch until then:
# examples times length times vocabulary. It joins each batch to the rest, which briefly doubles that."""
# fix = """Reduce the logits before they are kept, with preprocess_logits_for_metrics (--keep tokens), which was added
# for this report. With no compute_metrics (--keep loss) nothing is kept."""
# caveats = "The model is a tiny GPT-2 with random weights. A step is one evaluation batch."
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2022-02-01
# sizes = "Not known."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Logits kept for compute_metrics"
# expect = "leak"
# note = "It grows until the evaluation ends. Add --keep tokens to keep only what the metric needs."
#
# [tool.leakrepro.variants.tokens]
# role = "fix"
# about = "Only the likeliest tokens kept"
# knobs = { keep = "tokens" }
# expect = "stable"
# needs = "transformers>=4.17"
#
# [tool.leakrepro.variants.loss]
# role = "control"
# about = "No metric but the loss"
# knobs = { keep = "loss" }
# expect = "stable"
# ///
from __future__ import annotations

import os
import tempfile
from typing import TYPE_CHECKING, Any

os.environ["USE_TF"] = "0"  # Transformers 4 fails to import beside Keras 3
# Trainer would spread over every GPU that it can see, and make each batch that many times larger.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

if TYPE_CHECKING:
    from typing import Literal


def accuracy(evaluation: Any) -> dict[str, float]:
    guesses = evaluation.predictions if evaluation.predictions.ndim == 2 else evaluation.predictions.argmax(-1)
    return {"accuracy": float((guesses[:, :-1] == evaluation.label_ids[:, 1:]).mean())}


def run(
    probe: Any,
    *,
    keep: Literal["logits", "tokens", "loss"] = "logits",  # what Trainer gathers from each batch
    vocab: int = 8000,  # tokens in the vocabulary [2..]
    length: int = 32,  # tokens in an example [2..]
    batch: int = 2,  # examples in a batch [1..]
) -> None:
    class Steps(TrainerCallback):  # type: ignore[misc]
        def on_prediction_step(self, *arguments: Any, **details: Any) -> None:
            probe.step()

    config = GPT2Config(vocab_size=vocab, n_positions=length, n_embd=32, n_layer=1, n_head=2, use_cache=False)
    texts = torch.randint(vocab, (probe.total_steps * batch, length))
    options = {"preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1)} if keep == "tokens" else {}
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            GPT2LMHeadModel(config),
            TrainingArguments(folder, per_device_eval_batch_size=batch, disable_tqdm=True, report_to=[]),
            compute_metrics=None if keep == "loss" else accuracy,
            callbacks=[Steps()],
            **options,
        )
        trainer.evaluate([{"input_ids": text, "labels": text} for text in texts])
