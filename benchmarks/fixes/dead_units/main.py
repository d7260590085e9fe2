import argparse
import csv
import time

import torch
from probes import ActivationProbe
from torch import nn


def make_batch(n):
    x = torch.randn(n, 1, 16, 16)
    y = torch.randint(2, (n,))
    x[:, :, 4:12, 4:12] += 0.35 * y[:, None, None, None]
    return x, y


def check(model, x, y):
    model.eval()
    probe = ActivationProbe(model)
    with torch.no_grad():
        accuracy = (model(x).argmax(1) == y).float().mean().item()
    model.train()
    return accuracy, probe.inactive_fraction()


def main():
    parser = argparse.ArgumentParser(description="Track inactive ReLU units while training")
    parser.add_argument("--epochs", type=int, default=45)
    parser.add_argument("--lr", type=float, default=0.02)
    args = parser.parse_args()

    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(256, 2),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
    x_val, y_val = make_batch(128)

    with open("units.csv", "w", newline="") as f:
        writer = csv.writer(f)
        writer.writerow(["epoch", "loss", "accuracy", "inactive"])
        for epoch in range(args.epochs):
            start = time.time()
            for _ in range(28):
                x, y = make_batch(32)
                loss = nn.functional.cross_entropy(model(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            accuracy, inactive = check(model, x_val, y_val)
            writer.writerow([epoch, round(loss.item(), 4), round(accuracy, 4), round(inactive, 4)])
            print(f"epoch {epoch} loss={loss.item():.4f} acc={accuracy:.3f} ({time.time() - start:.2f}s)")


if __name__ == "__main__":
    main()
