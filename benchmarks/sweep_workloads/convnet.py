"""A convolutional net in a plain PyTorch loop."""

import sys

import torch
from torch import nn

batch = int(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)
blocks = [(nn.Conv2d(width, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for width in (3, 16, 16)]
model = nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(8):
    inputs, labels = torch.randn(batch, 3, 64, 64), torch.randint(10, (batch,))
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print(model.eval()(torch.randn(batch, 3, 64, 64)).mean())
