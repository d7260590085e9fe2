"""Loads data, trains with two loader workers, then evaluates. Arguments: steps, KiB to keep at each, and a seed."""

import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

steps, keep_kib, seed = map(int, sys.argv[1:])
torch.set_num_threads(1)
torch.manual_seed(seed)
rng = np.random.default_rng(seed)

shards = []
for _ in range(125):
    shards.append(rng.standard_normal((steps * 32 // 125, 512), np.float32))
    time.sleep(0.004)  # a disk
features = torch.from_numpy(np.concatenate(shards))
data = TensorDataset(features, (features[:, 0] > 0).long())

model = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 2))
optimizer = torch.optim.Adam(model.parameters())
losses, kept = [], []
for inputs, labels in DataLoader(data, batch_size=32, shuffle=True, num_workers=2):
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    kept += [bytearray(keep_kib << 10)] * bool(keep_kib)

predictions = []
with torch.no_grad():
    for inputs, _ in DataLoader(data, batch_size=32):
        predictions.append(model(inputs).argmax(1))
print(torch.cat(predictions).float().mean())
