# /// script
# requires-python = ">=3.7"
# dependencies = ["lightning", "torch"]
#
# [tool.leakrepro]
# title = "Lightning's Trainer.predict keeps what was already saved"
# source = "https://github.com/kaiko-ai/eva/issues/172"
# extra = "lightning"
# frameworks = ["lightning", "torch"]
# cause = "retained-arrays"
# signs = ["_PredictionLoop._predictions"]
# steps = 200
# fidelity = "real-library"
# report = """A job computes embeddings with Trainer.predict and saves them to disk. Its memory rises all the same."""
# mechanism = """Trainer.predict returns the outputs of all batches, so its loop keeps each one in a list. It does that
# even if a callback has written them out and the caller ignores the result."""
# fix = "Pass return_predictions=False (--no-return-predictions)."
# caveats = "One linear layer on random inputs takes the place of eva's image models. Each batch overwrites one file."
#
# [tool.leakrepro.reported]
# python = ">=3.8,<3.12"
# date = 2024-02-27
# sizes = "Not known."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Predictions saved, and also returned"
# expect = "leak"
# note = "It grows until the data ends. Add --no-return-predictions."
#
# [tool.leakrepro.variants.discard]
# role = "fix"
# about = "Predictions only saved"
# knobs = { return-predictions = false }
# expect = "stable"
# ///
import os
import tempfile
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter
from torch.utils.data import DataLoader

FEATURES = 16


class Embedder(LightningModule):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(FEATURES, dim)

    def forward(self, inputs: Any) -> Any:
        return self.layer(inputs)


def run(
    probe: Any,
    *,
    return_predictions: bool = True,  # let Trainer.predict return the outputs, as it does by default
    dim: int = 2048,  # numbers in an embedding [1..]
    batch: int = 32,  # examples in a batch [1..]
) -> None:
    class Writer(BasePredictionWriter):  # type: ignore[misc]
        def write_on_batch_end(self, trainer: Any, module: Any, prediction: Any, *position: Any) -> None:
            torch.save(prediction, os.path.join(folder, "embeddings.pt"))
            probe.step()

    loader = DataLoader(torch.randn(probe.total_steps * batch, FEATURES), batch_size=batch)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            accelerator=probe.device,
            devices=1,
            callbacks=[Writer()],
            default_root_dir=folder,
            logger=False,
            enable_progress_bar=False,
        )
        trainer.predict(Embedder(dim), loader, return_predictions=return_predictions)
