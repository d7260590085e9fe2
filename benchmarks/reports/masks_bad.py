"""Train a per-pixel defect classifier and report average precision on each batch."""

import torch
from torch import nn
from torchmetrics.classification import BinaryAveragePrecision

EPOCHS = 8
BATCHES = 40


def make_batch():
    images = torch.rand(4, 3, 128, 128)
    masks = (images.mean(1, keepdim=True) > 0.7).long()
    return images, masks


def run_epoch(model, optimizer, precision):
    total = 0.0
    for _ in range(BATCHES):
        images, masks = make_batch()
        logits = model(images)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, masks.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += precision(logits.detach().sigmoid(), masks).item()
    return total / BATCHES


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    precision = BinaryAveragePrecision()
    for epoch in range(EPOCHS):
        score = run_epoch(model, optimizer, precision)
        print(f"epoch {epoch}: average precision {score:.3f}")


if __name__ == "__main__":
    main()
