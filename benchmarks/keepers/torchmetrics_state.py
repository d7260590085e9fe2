# keeper = "Metric"
# remedies = ["reset", "detach"]
# needs = ["torchmetrics"]
import sys

import torch
from torchmetrics.classification import BinaryAUROC

import leakrepro

model = torch.nn.Sequential(torch.nn.Linear(512, 1), torch.nn.Flatten(0), torch.nn.Sigmoid())
metric = BinaryAUROC()
for _ in range(200):
    scores = model(torch.randn(256, 512))
    metric.update(scores.detach() if "detach" in sys.argv else scores, torch.arange(256) % 2)
    metric.compute()
    if "reset" in sys.argv:
        metric.reset()
    leakrepro.step()
