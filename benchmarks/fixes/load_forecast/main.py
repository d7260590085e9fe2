import json
from collections import defaultdict

import torch
from torch import nn


def windows(length=6000, width=48):
    t = torch.arange(length, dtype=torch.float32)
    series = torch.sin(t * 0.26) + 0.5 * torch.sin(t * 0.037) + 0.15 * torch.randn(length)
    frames = series.unfold(0, width + 1, 1)
    return frames[:, :-1, None], frames[:, -1:]


class Forecaster(nn.Module):
    def __init__(self, hidden=32):
        super().__init__()
        self.rnn = nn.GRU(1, hidden, batch_first=True)
        self.out = nn.Linear(hidden, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[1][-1])


class Trainer:
    def __init__(self, model):
        self.model = model
        self.criterion = nn.SmoothL1Loss()
        self.optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
        self.history = defaultdict(list)

    def train_epoch(self, x, y):
        self.model.train()
        total = 0.0
        batches = torch.randperm(len(x))[:768].split(64)
        for idx in batches:
            self.optimizer.zero_grad()
            loss = self.criterion(self.model(x[idx]), y[idx])
            loss.backward()
            self.optimizer.step()
            total += loss.item()
        return total / len(batches)

    def validate(self, x, y):
        self.model.eval()
        return self.criterion(self.model(x), y)

    def fit(self, train, val, epochs):
        for epoch in range(epochs):
            self.history["train"].append(self.train_epoch(*train))
            self.history["val"].append(self.validate(*val))
            print("[%02d] train %.5f | val %.5f" % (epoch, self.history["train"][-1], self.history["val"][-1]))


torch.manual_seed(0)
x, y = windows()
trainer = Trainer(Forecaster())
trainer.fit((x[:-160], y[:-160]), (x[-96:], y[-96:]), epochs=55)
curves = {name: [round(float(v), 6) for v in values] for name, values in trainer.history.items()}
print("best epoch:", curves["val"].index(min(curves["val"])))
with open("curves.json", "w") as f:
    json.dump(curves, f, indent=1)
