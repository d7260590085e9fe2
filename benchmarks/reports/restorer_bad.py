"""Train a small denoiser for a fixed number of steps."""

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Views(Dataset):
    def __len__(self):
        return 20000

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index)
        clean = torch.rand(3, 64, 64, generator=generator)
        return clean + 0.1 * torch.randn(3, 64, 64, generator=generator), clean


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    loader = DataLoader(Views(), batch_size=4, shuffle=True)
    batches = itertools.cycle(loader)
    for step in range(1200):
        noisy, clean = next(batches)
        loss = nn.functional.mse_loss(model(noisy), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 300 == 0:
            print(f"step {step}: {loss.item():.4f}")


if __name__ == "__main__":
    main()
