import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("var", torch.ones(width))

    def forward(self, x):
        mean, var = self.mean, self.var
        if self.training:
            mean, var = x.mean(0), x.var(0)
            self.mean = 0.9 * self.mean + 0.1 * mean.detach()
            self.var = 0.9 * self.var + 0.1 * var.detach()
        return self.gain * (x - mean) / (var + 1e-5).sqrt()


torch.manual_seed(0)
blocks = [layer for _ in range(4) for layer in (nn.Linear(64, 64), Norm(64), nn.ReLU())]
model = nn.Sequential(*blocks, nn.Linear(64, 64))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(1800):
    clean = torch.randn(64, 64).cumsum(1) / 8
    loss = nn.functional.mse_loss(model(clean + 0.3 * torch.randn_like(clean)), clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 500 == 0:
        print(step, round(loss.item(), 4))
