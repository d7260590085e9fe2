# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "torch"]
#
# [tool.leakrepro]
# title = "backward(create_graph=True) makes a cycle in C++"
# source = "https://github.com/pytorch/pytorch/issues/7343"
# extra = "torch"
# frameworks = ["torch"]
# cause = "native-cycle"
# signs = ["clear-gradients"]
# steps = 400
# fidelity = "real-library"
# report = """After backward(create_graph=True) through tanh, deleting the tensors and calling gc.collect() does not
# give their GPU memory back. With an addition in place of tanh, it does."""
# mechanism = """The input keeps its .grad, that gradient keeps its graph, and the graph keeps the input. The cycle runs
# through C++ objects, where Python's collector cannot see it."""
# fix = """Use torch.autograd.grad, which does not set .grad (--gradient returned). Or set .grad to None after use
# (--gradient cleared), as PyTorch's warning now advises."""
# caveats = """The report does it once, with one number. This does it in each step with a batch, as a gradient penalty
# would. The report is older than any release for Python 3.7, so --as-reported uses 1.0.1."""
#
# [tool.leakrepro.reported]
# versions = { torch = "main of May 2018" }
# nearest = { versions = { torch = "1.0.1" }, date = 2019-02-14 }
# python = "3.7"
# sizes = "One number, on a GPU."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "The gradient left in .grad"
# expect = "leak"
# note = "No variable leads to the lost tensors. Add --gradient returned."
#
# [tool.leakrepro.variants.returned]
# role = "fix"
# about = "torch.autograd.grad in its place"
# knobs = { gradient = "returned" }
# expect = "stable"
#
# [tool.leakrepro.variants.cleared]
# role = "fix"
# about = ".grad set to None after use"
# knobs = { gradient = "cleared" }
# expect = "stable"
# ///
from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from typing import Literal


def run(
    probe: Any,
    *,
    gradient: Literal["kept", "cleared", "returned"] = "kept",  # kept in .grad, cleared there, or from autograd.grad
    batch: int = 64,  # examples in a batch, of 256 numbers each [1..]
) -> None:
    device = "cuda" if probe.device == "gpu" else "cpu"
    for _ in probe.steps():
        inputs = torch.randn(batch, 256, device=device, requires_grad=True)
        score = inputs.tanh().sum()
        if gradient == "returned":
            (slope,) = torch.autograd.grad(score, inputs, create_graph=True)
        else:
            score.backward(create_graph=True)
            slope = inputs.grad
        slope.norm().item()
        if gradient == "cleared":
            inputs.grad = None
