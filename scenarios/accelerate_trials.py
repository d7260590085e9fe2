# /// script
# requires-python = ">=3.7"
# dependencies = ["accelerate", "packaging", "torch"]  # old releases import packaging without requiring it
#
# [tool.leakrepro]
# title = "One Accelerator keeps every model that it has trained"
# source = "https://github.com/huggingface/accelerate/pull/89"
# extra = "accelerate"
# frameworks = ["accelerate", "torch"]
# cause = "retained-arrays"
# signs = ["Accelerator._models", "Accelerator._optimizers"]
# steps = 60
# fidelity = "real-library"
# report = """An Accelerator that is used for several trainings in turn has no way to release the memory of the
# earlier ones. The source is the pull request that fixed this."""
# mechanism = """Accelerator.prepare adds each optimizer to a list, and in current releases each model too. An optimizer
# keeps its model's weights, their gradients and its own state."""
# fix = """Call accelerator.free_memory() between two trainings (--free-memory), which that pull request added. Or
# make a new Accelerator for each (--no-reuse)."""
# caveats = "A step is one whole trial of a small model, which trains on three batches."
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2021-05-15
# sizes = "Not known."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "One Accelerator for all trials"
# expect = "leak"
# note = "Each trial's model and optimizer stay in the Accelerator. Add --free-memory."
#
# [tool.leakrepro.variants.free-memory]
# role = "fix"
# about = "free_memory() after each trial"
# knobs = { free-memory = true }
# expect = "stable"
# needs = "accelerate>=0.4"
#
# [tool.leakrepro.variants.fresh]
# role = "control"
# about = "A new Accelerator for each trial"
# knobs = { reuse = false }
# expect = "stable"
# ///
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn


def train(accelerator: Any, width: int, rate: float) -> float:
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=rate))
    for _ in range(3):
        inputs = torch.randn(32, width, device=accelerator.device)
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :1])
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
    return float(loss.item())


def run(
    probe: Any,
    *,
    free_memory: bool = False,  # call accelerator.free_memory() after each trial
    reuse: bool = True,  # use one Accelerator for all trials
    width: int = 256,  # units in the hidden layer [1..]
) -> None:
    accelerator = Accelerator(cpu=probe.device == "cpu")
    for trial in probe.steps():
        if not reuse:
            accelerator = Accelerator(cpu=probe.device == "cpu")
        train(accelerator, width, rate=0.01 / (trial + 1))
        if free_memory:
            accelerator.free_memory()
