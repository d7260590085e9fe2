"""An ordinary PyTorch training script, which knows nothing of leakrepro."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--model", choices=["convnet", "transformer"], default="convnet")
args = parser.parse_args()
torch.manual_seed(0)
torch.set_num_threads(1)

if args.model == "convnet":
    shape = (3, 64, 64)
    blocks = [(nn.Conv2d(width, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for width in (3, 16, 16)]
    model = nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
else:
    shape = (64, 64)
    layers = [nn.TransformerEncoderLayer(64, 4, 256, batch_first=True) for _ in range(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 64, 10))
optimizer = torch.optim.AdamW(model.parameters())

for step in range(100_000):
    inputs, labels = torch.randn(args.batch_size, *shape), torch.randint(10, (args.batch_size,))
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f}")
