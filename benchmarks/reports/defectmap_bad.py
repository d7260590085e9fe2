import torch
from torch import nn
from torchmetrics.classification import BinaryAveragePrecision

torch.manual_seed(0)


def make_batch(n=8, size=96):
    masks = nn.functional.interpolate((torch.rand(n, 1, 12, 12) > 0.93).float(), size=size)
    return masks * 0.8 + torch.randn(n, 1, size, size), masks


model = nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
criterion = nn.BCEWithLogitsLoss()
precision = BinaryAveragePrecision()

for step in range(120):
    images, masks = make_batch()
    logits = model(images)
    loss = criterion(logits, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    batch_ap = precision(logits.detach().sigmoid(), masks.long())
    if step % 40 == 0:
        print(f"step {step}: loss {loss.item():.3f}, AP {batch_ap.item():.3f}")
