# keeper = "torch::profiler::"
# remedies = ["schedule"]
# needs = ["torch"]
import sys

import torch

import leakrepro

model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(20)))
schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1) if "schedule" in sys.argv else None
with torch.profiler.profile(schedule=schedule) as profiler:
    for _ in range(500):
        model(torch.ones(4, 8)).sum().backward()
        profiler.step()
        leakrepro.step()
