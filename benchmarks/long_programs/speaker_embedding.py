"""Train a small speaker-embedding network with an additive-margin softmax."""

import argparse
import logging
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

log = logging.getLogger("speaker")


class Utterances(Dataset):
    """Filterbank-like features: a per-speaker envelope, modulated and noisy."""

    def __init__(self, envelopes, size, frames, seed):
        self.envelopes = envelopes
        self.size = size
        self.frames = frames
        self.seed = seed

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        gen = torch.Generator().manual_seed(self.seed + index)
        speaker = index % len(self.envelopes)
        phase = torch.rand(1, generator=gen) * 2 * math.pi
        loudness = 1 + 0.5 * torch.sin(torch.linspace(0, 12, self.frames) + phase)
        clean = self.envelopes[speaker, :, None] * loudness
        return clean + 2.5 * torch.randn(clean.shape, generator=gen), speaker


class Encoder(nn.Module):
    def __init__(self, mels, channels, dim):
        super().__init__()
        layers, width = [], mels
        for kernel, dilation in [(5, 1), (3, 2), (3, 3)]:
            layers += [
                nn.Conv1d(width, channels, kernel, dilation=dilation, padding="same"),
                nn.ReLU(),
                nn.BatchNorm1d(channels),
            ]
            width = channels
        self.frames = nn.Sequential(*layers)
        self.project = nn.Linear(2 * channels, dim)

    def forward(self, x):
        h = self.frames(x)
        return self.project(torch.cat([h.mean(-1), h.std(-1)], dim=1))


class MarginHead(nn.Module):
    def __init__(self, dim, speakers, margin, scale=20.0):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(speakers, dim) * 0.05)
        self.margin = margin
        self.scale = scale

    def forward(self, embeddings, labels):
        cosine = F.normalize(embeddings) @ F.normalize(self.weight).T
        shifted = cosine - self.margin * F.one_hot(labels, len(self.weight))
        return F.cross_entropy(self.scale * shifted, labels)


class Smoothed:
    def __init__(self, momentum=0.95):
        self.momentum = momentum
        self.values = {}

    def update(self, **metrics):
        for name, value in metrics.items():
            previous = self.values.get(name, value)
            self.values[name] = self.momentum * previous + (1 - self.momentum) * value

    def __str__(self):
        return " ".join(f"{name}={value:.4f}" for name, value in self.values.items())


def uniformity(embeddings, temperature=2.0):
    unit = F.normalize(embeddings)
    distances = (unit[:, None] - unit[None]).pow(2).sum(-1)
    return torch.exp(-temperature * distances).mean().log()


@torch.no_grad()
def equal_error_rate(encoder, loader):
    encoder.eval()
    pairs = [(F.normalize(encoder(x)), y) for x, y in loader]
    encoder.train()
    vectors = torch.cat([v for v, _ in pairs])
    labels = torch.cat([y for _, y in pairs])
    rows, cols = torch.triu_indices(len(labels), len(labels), offset=1)
    order = (vectors @ vectors.T)[rows, cols].argsort(descending=True)
    same = (labels[rows] == labels[cols])[order].float()
    misses = 1 - same.cumsum(0) / same.sum()
    false_alarms = (1 - same).cumsum(0) / (1 - same).sum()
    return misses[(misses - false_alarms).abs().argmin()].item()


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--speakers", type=int, default=48)
    parser.add_argument("--mels", type=int, default=40)
    parser.add_argument("--frames", type=int, default=80)
    parser.add_argument("--dim", type=int, default=96)
    parser.add_argument("--margin", type=float, default=0.2)
    parser.add_argument("--lr", type=float, default=2e-3)
    return parser.parse_args()


def main():
    args = parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    envelopes = 0.5 * torch.randn(args.speakers, args.mels)
    train_set = Utterances(envelopes, args.steps * args.batch_size, args.frames, seed=0)
    trial_set = Utterances(envelopes, 4 * args.speakers, args.frames, seed=10**6)
    train_loader = DataLoader(train_set, batch_size=args.batch_size, shuffle=True)
    trial_loader = DataLoader(trial_set, batch_size=args.batch_size)

    encoder = Encoder(args.mels, 64, args.dim)
    head = MarginHead(args.dim, args.speakers, args.margin)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=args.lr)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, total_steps=args.steps)
    stats = Smoothed()

    for step, (features, labels) in enumerate(train_loader, start=1):
        embeddings = encoder(features)
        loss = head(embeddings, labels)
        optimizer.zero_grad()
        loss.backward()
        grad_norm = nn.utils.clip_grad_norm_(encoder.parameters(), 5.0)
        optimizer.step()
        scheduler.step()
        stats.update(loss=loss.item(), grad_norm=grad_norm, spread=uniformity(embeddings))
        if step % 50 == 0:
            log.info("step %d %s eer=%.3f", step, stats, equal_error_rate(encoder, trial_loader))


if __name__ == "__main__":
    main()
