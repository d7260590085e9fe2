# /// script
# requires-python = ">=3.7"
# dependencies = ["torch"]
#
# [tool.leakrepro]
# title = "oneDNN keeps a kernel for each input shape"
# source = "https://github.com/pytorch/pytorch/issues/98688"
# extra = "torch"
# frameworks = ["torch"]
# cause = "native-memory"
# signs = ["torch/nn/modules/conv.py"]
# steps = 1500
# devices = ["cpu"]
# fidelity = "real-library"
# report = """The host's memory keeps rising while Conv1d is given inputs of changing length. The maintainers reproduced
# it on the CPU, and traced it to two caches."""
# mechanism = """On the CPU, convolutions run in oneDNN, which prepares a kernel for each shape and keeps the last
# 1,024. PyTorch keeps as many descriptions of them. It looks like a leak until those caches are full."""
# fix = """Pad inputs to a few lengths (--pad-to). Or shrink the caches, with
# --env ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 --env LRU_CACHE_CAPACITY=1."""
# caveats = "The size of a kernel depends on the processor. A build of PyTorch without oneDNN shows nothing."
#
# [tool.leakrepro.reported]
# python = ">=3.8,<3.12"
# date = 2023-04-09
# sizes = "Batches of 100 to 300, and lengths of 200 to 400."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Lengths that seldom repeat"
# expect = "plateau"
# note = "It stops once the caches are full; a shorter run calls it a leak. Add --pad-to 512 to avoid it."
#
# [tool.leakrepro.variants.pad]
# role = "fix"
# about = "Padded to multiples of 512"
# knobs = { pad-to = 512 }
# expect = "stable"
# ///
import random
from typing import Any

import torch
from torch import nn


def run(
    probe: Any,
    *,
    pad_to: int = 1,  # pad each batch to a multiple of this many frames [1..]
    max_length: int = 4000,  # frames in the longest batch [100..]
    batch: int = 2,  # recordings in a batch [1..]
) -> None:
    model = nn.Sequential(nn.Conv1d(16, 16, 7), nn.GELU(), nn.Conv1d(16, 16, 3, stride=2)).eval()
    with torch.no_grad():
        for _ in probe.steps():
            length = random.randint(100, max_length)
            model(nn.functional.pad(torch.randn(batch, 16, length), (0, -length % pad_to)))
