# keeper = "Accelerator._models"
# remedies = ["free_memory"]
# cases = ["model", "optimizer", "scheduler", "loader"]
# needs = ["accelerate"]
import sys

import torch
from accelerate import Accelerator

import leakrepro

accelerator = Accelerator(cpu=True)
for _ in range(40):
    model = torch.nn.Linear(1024, 512)
    if "loader" in sys.argv:
        accelerator.prepare(torch.utils.data.DataLoader(torch.ones(1024, 512)))
    elif "optimizer" in sys.argv:
        accelerator.prepare(torch.optim.SGD(model.parameters()))
    elif "scheduler" in sys.argv:
        accelerator.prepare(torch.optim.lr_scheduler.StepLR(torch.optim.SGD(model.parameters()), 1))
    else:
        accelerator.prepare(model)
    if "free_memory" in sys.argv:
        accelerator.free_memory()
    leakrepro.step()
