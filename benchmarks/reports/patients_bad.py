"""Train a differentially private classifier, then score a large cohort with it."""

import torch
from opacus import PrivacyEngine
from torch import nn


def draw(count):
    features = torch.randn(count, 64)
    return features, (features[:, :8].sum(dim=1) > 0).long()


def train(model, optimizer):
    for _ in range(10):
        features, labels = draw(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()


def accuracy(model, batches):
    correct = 0
    with torch.no_grad():
        for _ in range(batches):
            features, labels = draw(4)
            predicted = model(features).argmax(dim=1)
            correct += int((predicted == labels).sum())
    return correct / (batches * 4)


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    engine = PrivacyEngine(model, sample_rate=0.01, alphas=[2, 8, 32], noise_multiplier=0.5, max_grad_norm=1.0)
    engine.attach(optimizer)
    train(model, optimizer)
    print(f"accuracy: {accuracy(model, 200000):.3f}")


if __name__ == "__main__":
    main()
