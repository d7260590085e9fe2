# keeper = "GradientState.dataloader_references"
# remedies = ["upgrade", "finish"]
# needs = ["accelerate==1.3.0"]
# options.upgrade = ["--with=accelerate==1.4.0"]
import sys

import torch
from accelerate import Accelerator

import leakrepro

for _ in range(40):
    accelerator = Accelerator(cpu=True)
    for _batch in accelerator.prepare(torch.utils.data.DataLoader(torch.ones(1024, 512), batch_size=64)):
        if "finish" not in sys.argv:
            break
    accelerator.free_memory()
    leakrepro.step()
