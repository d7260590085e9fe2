# keeper = "_PredictionLoop._predictions"
# remedies = ["writer"]
# needs = ["lightning"]
import sys
import tempfile

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter

import leakrepro


class Model(LightningModule):
    def forward(self, batch):
        leakrepro.step()
        return batch.repeat(1, 2**17)


class Writer(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, *position):
        torch.save(prediction, f"{folder}/batch.pt")


with tempfile.TemporaryDirectory() as folder:
    writes = "writer" in sys.argv
    trainer = Trainer(callbacks=[Writer("batch")] * writes, default_root_dir=folder, logger=False)
    trainer.predict(Model(), torch.utils.data.DataLoader(torch.ones(200, 1)), return_predictions=not writes)
