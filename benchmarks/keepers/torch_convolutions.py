# keeper = "nn/modules/conv.py"
# remedies = ["pad", "variables"]
# needs = ["torch"]
# options.variables = ["--env=ONEDNN_PRIMITIVE_CACHE_CAPACITY=0", "--env=LRU_CACHE_CAPACITY=1"]
import random
import sys

import torch

import leakrepro

model = torch.nn.Conv1d(16, 16, 7).requires_grad_(False)
for length in random.Random(0).sample(range(100, 2000), 500):
    padding = -length % 500 if "pad" in sys.argv else 0
    model(torch.nn.functional.pad(torch.ones(2, 16, length), (0, padding)))
    leakrepro.step()
