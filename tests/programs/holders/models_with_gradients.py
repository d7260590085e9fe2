"""Half of what each kept model has is its gradients."""

import time

import torch

models = []
for _ in range(100):
    model = torch.nn.Linear(256, 256)
    model(torch.ones(4, 256)).sum().backward()
    models.append(model)  # here
    time.sleep(0.02)
