"""Fit a normalising flow to a noisy ring."""

import torch
from nflows.flows.realnvp import SimpleRealNVP


def draw(count):
    angle = torch.rand(count) * 6.2832
    ring = torch.stack([angle.cos(), angle.sin()], dim=1)
    return ring + 0.1 * torch.randn(count, 2)


def main():
    torch.manual_seed(0)
    flow = SimpleRealNVP(2, 16, num_layers=4, num_blocks_per_layer=1, batch_norm_between_layers=True)
    optimizer = torch.optim.Adam(flow.parameters(), lr=1e-3)
    for step in range(2200):
        points = draw(512)
        loss = -flow.log_prob(points).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step}: {loss.item():.3f}")


if __name__ == "__main__":
    main()
