from itertools import cycle

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, TensorDataset


class Crops(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.rand(3, 32, 32)


torch.manual_seed(0)
labelled = DataLoader(TensorDataset(torch.rand(320, 3, 32, 32), torch.randint(10, (320,))), batch_size=16)
unlabelled = cycle(DataLoader(Crops(), batch_size=32))
model = nn.Sequential(nn.Conv2d(3, 24, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(384, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for epoch in range(16):
    for images, labels in labelled:
        extra = next(unlabelled)
        with torch.no_grad():
            target = model(extra).softmax(1)
        noisy = model(extra + 0.1 * torch.randn_like(extra)).softmax(1)
        loss = F.cross_entropy(model(images), labels) + F.mse_loss(noisy, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(epoch, round(loss.item(), 3))
