# keeper = "trainer.all_preds"
# remedies = ["preprocess"]
# needs = ["transformers", "accelerate"]
import os
import sys
import tempfile

os.environ["USE_TF"] = "0"  # Transformers 4 fails to import beside Keras 3

import torch
from transformers import Trainer, TrainingArguments

import leakrepro


class Model(torch.nn.Linear):
    def forward(self, inputs, labels):
        leakrepro.step()
        logits = super().forward(inputs)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def best(logits, labels):
    return logits.argmax(-1)


with tempfile.TemporaryDirectory() as folder:
    Trainer(
        Model(4, 16384),
        TrainingArguments(folder, disable_tqdm=True, report_to=[]),
        compute_metrics=lambda evaluation: {},
        preprocess_logits_for_metrics=best if "preprocess" in sys.argv else None,
    ).evaluate([{"inputs": torch.ones(4), "labels": 0}] * 800)
