"""Train a denoising autoencoder on random images. It leaks memory: see docs/tutorial.md."""

import torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)

images = torch.rand(4096, 16) @ torch.rand(16, 784) / 8
model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 784))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

total_error = 0.0
for step in range(1, 1501):
    clean = images[torch.randint(len(images), (256,))]
    output = model(clean + 0.1 * torch.randn_like(clean))
    loss = nn.functional.mse_loss(output, clean)

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    total_error += (output - clean).abs().mean()
    if step % 250 == 0:
        print(f"step {step}: mean error {total_error / step:.4f}", flush=True)
