import time

import torch
from torch import nn

torch.manual_seed(3)
CHANNELS, LENGTH = 4, 256


def windows(n):
    t = torch.linspace(0, 12, LENGTH)
    freq = torch.rand(n, CHANNELS, 1) * 2 + 0.5
    return torch.sin(freq * t) + 0.1 * torch.randn(n, CHANNELS, LENGTH)


net = nn.Sequential(
    nn.Conv1d(CHANNELS, 32, 5, padding=2),
    nn.GELU(),
    nn.Conv1d(32, 2, 5, padding=2),
    nn.Conv1d(2, 32, 5, padding=2),
    nn.GELU(),
    nn.Conv1d(32, CHANNELS, 5, padding=2),
)
opt = torch.optim.Adam(net.parameters(), lr=2e-3)
criterion = nn.MSELoss()
curve = {"train": [], "holdout": []}
start = time.time()

for step in range(200):
    net.train()
    x = windows(32)
    loss = criterion(net(x), x)
    opt.zero_grad()
    loss.backward()
    opt.step()
    curve["train"].append(loss.item())

    net.eval()
    probe = windows(8)
    curve["holdout"].append(criterion(net(probe), probe))
    if step % 20 == 0:
        print(f"step {step:3d} train {curve['train'][-1]:.4f} holdout {curve['holdout'][-1]:.4f}")

with open("curve.csv", "w") as f:
    f.write("step,train,holdout\n")
    for i, (a, b) in enumerate(zip(curve["train"], curve["holdout"])):
        f.write(f"{i},{a:.6f},{b:.6f}\n")
print(f"best holdout {min(curve['holdout']):.4f} after {time.time() - start:.1f}s")
