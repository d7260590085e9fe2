import torch
from torch import nn

torch.manual_seed(0)


class Smoothed:
    def __init__(self, decay=0.98):
        self.decay = decay
        self.value = None

    def update(self, x):
        self.value = x if self.value is None else self.decay * self.value + (1 - self.decay) * x


policy = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 16))
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
trend = Smoothed()


def rollout(n=32, horizon=12):
    state = torch.randn(n, 16)
    cost = 0
    for _ in range(horizon):
        action = policy(state)
        state = state + 0.1 * action + 0.01 * torch.randn_like(state)
        cost = cost + state.square().mean() + 0.01 * action.square().mean()
    return cost / horizon


for step in range(1300):
    loss = rollout()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    trend.update(loss)
    if step % 250 == 0:
        print(f"step {step}: smoothed cost {trend.value:.4f}")
