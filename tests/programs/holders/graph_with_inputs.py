"""Each step's graph keeps that step's input, which is half of what it holds."""

import time

import torch

state = {"level": torch.zeros(256)}
for _ in range(80):
    batch = torch.randn(128, 256, requires_grad=True)
    state["level"] = state["level"] + batch.sigmoid()  # here
    time.sleep(0.02)
