import random
import time

import torch
from torch import nn

random.seed(0)
example = torch.randn(16, 32)


def sample_network():
    layers, width = [], 32
    for _ in range(random.randint(4, 10)):
        out = random.choice([16, 24, 32, 48])
        layers += [nn.Linear(width, out), random.choice([nn.ReLU, nn.GELU, nn.SiLU])()]
        width = out
    return nn.Sequential(*layers, nn.Linear(width, 10)).eval()


@torch.no_grad()
def latency(network):
    traced = torch.jit.trace(network, example)
    for _ in range(3):
        traced(example)
    begin = time.perf_counter()
    for _ in range(20):
        traced(example)
    return (time.perf_counter() - begin) / 20


fastest = float("inf")
for candidate in range(150):
    fastest = min(fastest, latency(sample_network()))
    if candidate % 5 == 0:
        print(f"candidate {candidate}: fastest so far {fastest * 1e6:.0f} us")
