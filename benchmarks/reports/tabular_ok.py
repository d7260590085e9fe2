"""Train a small tabular regressor with a hand-written normalisation layer."""

import torch
from torch import nn

STEPS = 9000
WIDTH = 64


class Standardise(nn.Module):
    def __init__(self, width, momentum=0.05):
        super().__init__()
        self.momentum = momentum
        self.gain = nn.Parameter(torch.ones(width))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def forward(self, x):
        if not self.training:
            return self.gain * (x - self.centre) / (self.spread + 1e-5).sqrt()
        mean, var = x.mean(0), x.var(0)
        self.centre = (1 - self.momentum) * self.centre + self.momentum * mean.detach()
        self.spread = (1 - self.momentum) * self.spread + self.momentum * var.detach()
        return self.gain * (x - mean) / (var + 1e-5).sqrt()


def main():
    torch.manual_seed(0)
    blocks = [m for _ in range(3) for m in (nn.Linear(WIDTH, WIDTH), Standardise(WIDTH), nn.ReLU())]
    model = nn.Sequential(*blocks, nn.Linear(WIDTH, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    weights = torch.randn(WIDTH, 1) / 8
    for step in range(STEPS):
        batch = torch.randn(32, WIDTH)
        loss = nn.functional.mse_loss(model(batch), batch @ weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
