"""Compare learning rates by training a fresh network for each one."""

import atexit
import tempfile

import torch
from torch import nn

RUNS = 36
STEPS = 12


class Trainer:
    def __init__(self, rate):
        self.model = nn.Sequential(nn.Linear(256, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=rate)
        self.log = tempfile.TemporaryFile("w")
        atexit.register(self.close)

    def fit(self, features, targets):
        for step in range(STEPS):
            self.optimizer.zero_grad()
            loss = nn.functional.mse_loss(self.model(features), targets)
            loss.backward()
            self.optimizer.step()
            self.log.write(f"{step},{loss.item()}\n")
        return loss.item()

    def close(self):
        self.log.close()


def main():
    torch.manual_seed(0)
    features = torch.randn(256, 256)
    targets = features[:, :4].sum(1, keepdim=True)
    for rate in torch.logspace(-5, -2, RUNS).tolist():
        trainer = Trainer(rate)
        loss = trainer.fit(features, targets)
        trainer.close()
        print(f"rate {rate:.1e}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
