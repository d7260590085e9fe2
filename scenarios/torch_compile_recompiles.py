# /// script
# requires-python = ">=3.7"
# dependencies = ["torch"]
#
# [tool.leakrepro]
# title = "torch.compile recompiles for each new module"
# source = "https://github.com/pytorch/pytorch/issues/130776"
# extra = "torch"
# frameworks = ["torch"]
# cause = "recompilation"
# steps = 100
# fidelity = "side-effect"
# report = """A compiled function that is given a new module on each call is compiled again each time, far past the
# limit of 8 recompilations."""
# mechanism = """The compiled code is tied to the identity of the module. When that dies its cache entry goes too, so
# the cache never fills and the limit is never met. Each compilation leaves something behind."""
# fix = "Upgrade to a release that traces through built-in modules, or make the module once (--reuse)."
# caveats = """The report is about the compiling, and the memory only follows from it. Release 2.4.0 came out nine days
# later. 2.3.1 recompiles too, but its memory stays level."""
#
# [tool.leakrepro.reported]
# versions = { torch = "main of July 2024" }
# nearest = { versions = { torch = "2.4.0" }, date = 2024-07-25 }
# python = ">=3.8,<3.12"
# sizes = "100 calls, with one linear layer of 5 units."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "A new module for each call"
# expect = "stable"
# expect-reported = "leak"
# note = "To see the leak, add --as-reported."
#
# [tool.leakrepro.variants.reuse]
# role = "fix"
# about = "One module for all calls"
# knobs = { reuse = true }
# expect = "stable"
# ///
from typing import Any

import torch
from torch import nn


class Head(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(16, 4)

    def forward(self, features: Any) -> Any:
        return self.projection(features).softmax(1)


def classify(head: Head, features: Any) -> Any:
    return head(features)


def run(
    probe: Any,
    *,
    reuse: bool = False,  # make the module once, before the loop
) -> None:
    device = "cuda" if probe.device == "gpu" else "cpu"
    compiled = torch.compile(classify, backend="eager")
    head = Head().to(device)
    for _ in probe.steps():
        compiled(head if reuse else Head().to(device), torch.randn(8, 16, device=device))
