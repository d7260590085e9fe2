"""Train a small transformer on random data. It does not leak, but its peak memory grows with the batch size."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch-size", type=int, default=64)
options = parser.parse_args()

torch.manual_seed(0)
torch.set_num_threads(1)

layer = nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=512, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=3)
optimizer = torch.optim.Adam(model.parameters())

for _ in range(20):
    optimizer.zero_grad()
    tokens = torch.randn(options.batch_size, 64, 64)
    loss = nn.functional.mse_loss(model(tokens), tokens)
    loss.backward()
    optimizer.step()
