# /// script
# requires-python = ">=3.7"
# dependencies = ["torch"]
#
# [tool.leakrepro]
# title = "Tiny kept tensors fragment the heap"
# source = "https://github.com/pytorch/pytorch/issues/73883"
# extra = "torch"
# frameworks = ["torch"]
# cause = "fragmentation"
# steps = 150
# devices = ["cpu"]
# fidelity = "side-effect"
# report = """Making many small tensors takes over ten times as long when they are kept, and by a very different amount
# from run to run. The reporter suspects fragmentation."""
# mechanism = """glibc's malloc carves each small, kept block out of the space that a large temporary has just left. The
# next temporary no longer fits there, so the heap grows, though almost nothing more is in use."""
# fix = """Keep Python numbers (--item). Or have malloc map large blocks apart from its heap, with
# --env MALLOC_MMAP_THRESHOLD_=65536, which costs time."""
# caveats = """The report measures time; this shows what the same habit does to memory in an inference loop. It needs
# glibc's malloc. When the growth starts depends on the heap's layout, and in some runs it never does: run it again."""
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2022-03-07
# sizes = "A million tensors of 10 numbers."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Each score kept as a tensor"
# expect = "leak"
# note = "The scores are tiny, but they split the heap's free space. Add --item to stop it."
#
# [tool.leakrepro.variants.item]
# role = "fix"
# about = "Kept as numbers"
# knobs = { item = true }
# expect = "stable"
# ///
from typing import Any

import torch
from torch import nn


def run(
    probe: Any,
    *,
    item: bool = False,  # keep each score as a Python number
    queries: int = 16,  # queries in a step [1..]
    documents: int = 40_000,  # documents that each query is scored against [1..]
) -> None:
    index = nn.functional.normalize(torch.randn(documents, 8), dim=1)
    best_scores = []
    for _ in probe.steps():
        best = [row.max() for row in (torch.randn(queries, 8) @ index.T).softmax(1)]
        best_scores += [each.item() if item else each for each in best]
