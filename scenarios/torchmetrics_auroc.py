# /// script
# requires-python = ">=3.7"
# dependencies = ["torch", "torchmetrics"]
#
# [tool.leakrepro]
# title = "AUROC keeps every prediction"
# source = "https://github.com/Lightning-AI/torchmetrics/issues/1461"
# extra = "torchmetrics"
# frameworks = ["torch", "torchmetrics"]
# cause = "retained-arrays"
# signs = ["torchmetrics.metric.Metric"]
# steps = 200
# fidelity = "real-library"
# report = """An AUROC that is updated in a training loop stores every prediction and label. Unless the predictions are
# detached, it seems to keep their gradients too, and the GPU soon fills."""
# mechanism = """An exact AUROC needs every score, so the metric appends each batch to a list until reset() is
# called."""
# fix = """Give the metric a number of thresholds (--thresholds 100), and it keeps only counts. Or compute and reset it
# at the end of each epoch (--epoch 20)."""
# caveats = """The model is smaller than the reporter's, and the batches larger. Each prediction here has been
# backpropagated, so little of its graph is left to keep."""
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2023-01-24
# sizes = "Batches of 32 with 9 labels, on a GPU."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Exact, and never reset"
# expect = "leak"
# note = "The metric's lists gain a batch a step. Add --thresholds 100 or --epoch 20."
#
# [tool.leakrepro.variants.thresholds]
# role = "fix"
# about = "Counts at 100 thresholds"
# knobs = { thresholds = 100 }
# expect = "stable"
#
# [tool.leakrepro.variants.reset]
# role = "fix"
# about = "Reset every 20 steps"
# knobs = { epoch = 20 }
# expect = "stable"
# ///
from typing import Any

import torch
from torch import nn
from torchmetrics.classification import MultilabelAUROC

LABELS = 9


def run(
    probe: Any,
    *,
    thresholds: int = 0,  # count at this many thresholds; 0 is exact [0..]
    epoch: int = 0,  # compute and reset the metric after this many steps; 0 is never [0..]
    batch: int = 512,  # examples in a batch [1..]
) -> None:
    device = "cuda" if probe.device == "gpu" else "cpu"
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, LABELS), nn.Sigmoid()).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    auroc = MultilabelAUROC(LABELS, thresholds=thresholds or None).to(device)
    for step in probe.steps():
        features = torch.randn(batch, 20, device=device)
        labels = (features[:, :LABELS] > 0).int()
        predictions = model(features)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(predictions, labels.float()).backward()
        optimizer.step()
        auroc.update(predictions, labels)
        if epoch and (step + 1) % epoch == 0:
            auroc.compute()
            auroc.reset()
