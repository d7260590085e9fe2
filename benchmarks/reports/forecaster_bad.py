"""Train a recurrent forecaster on noisy sine waves."""

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

STEPS = 150
WINDOW = 12


def train_step(cell, head, optimizer):
    series = torch.sin(torch.rand(512, 1) * 6 + torch.arange(WINDOW + 1) * 0.3)
    state = None
    for position in range(WINDOW):
        state = cell(series[:, position : position + 1], state)
    loss = nn.functional.mse_loss(head(state), series[:, -1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def main():
    torch.manual_seed(0)
    cell, head = nn.RNNCell(1, 384), nn.Linear(384, 1)
    optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=1e-3)
    with profile(activities=[ProfilerActivity.CPU]) as session:
        for step in range(STEPS):
            loss = train_step(cell, head, optimizer)
            session.step()
            if step % 25 == 0:
                print(f"step {step}: loss {loss:.5f}")


if __name__ == "__main__":
    main()
