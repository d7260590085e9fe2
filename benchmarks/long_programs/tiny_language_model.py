"""A tiny causal transformer on a Markov corpus, with a calibration report for the final token."""

from __future__ import annotations

import argparse
import json
import math
import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def build_corpus(vocab: int, length: int, branching: int = 4) -> Tensor:
    successors = torch.randint(vocab, (vocab, branching)).tolist()
    weights = torch.tensor([2.0**-i for i in range(branching)])
    token, tokens = 0, []
    for choice in torch.multinomial(weights, length, replacement=True).tolist():
        token = successors[token][choice]
        tokens.append(token)
    return torch.tensor(tokens)


def sample_windows(corpus: Tensor, batch: int, context: int) -> tuple[Tensor, Tensor]:
    starts = torch.randint(len(corpus) - context - 1, (batch, 1))
    index = starts + torch.arange(context)
    return corpus[index], corpus[index + 1]


class Block(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, dim = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, dim))
        return x + self.mlp(self.norm2(x))


class LanguageModel(nn.Module):
    def __init__(self, vocab: int, context: int, dim: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab, dim)
        self.positions = nn.Parameter(torch.zeros(context, dim))
        self.blocks = nn.Sequential(*(Block(dim, 4) for _ in range(depth)))
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, vocab, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions[: ids.size(1)]
        return self.head(self.norm(self.blocks(x)))


class Calibration:
    """Prequential calibration: every batch is scored before the model has trained on it."""

    def __init__(self, bins: int = 10) -> None:
        self.bins = bins
        self.scores: list[Tensor] = []
        self.outcomes: list[Tensor] = []

    @torch.no_grad()
    def observe(self, logits: Tensor, targets: Tensor) -> None:
        ranked, ids = logits.softmax(-1).sort(-1, descending=True)
        self.scores.append(ranked[:, -1, 0])
        self.outcomes.append(ids[:, -1, 0] == targets[:, -1])

    def expected_error(self) -> float:
        scores = torch.cat(self.scores)
        outcomes = torch.cat(self.outcomes).float()
        bucket = (scores * self.bins).long().clamp(max=self.bins - 1)
        gaps = torch.zeros(self.bins).index_add_(0, bucket, scores - outcomes)
        return (gaps.abs().sum() / len(scores)).item()


def lr_factor(step: int, warmup: int, total: int) -> float:
    if step < warmup:
        return (step + 1) / warmup
    return 0.5 * (1 + math.cos(math.pi * (step - warmup) / (total - warmup)))


@torch.inference_mode()
def perplexity(model: nn.Module, corpus: Tensor, args: argparse.Namespace, batches: int = 5) -> float:
    total = 0.0
    for _ in range(batches):
        inputs, targets = sample_windows(corpus, args.batch, args.context)
        total += F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).item()
    return math.exp(total / batches)


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    train_ids, valid_ids = build_corpus(args.vocab, 60_000).split([54_000, 6_000])
    model = LanguageModel(args.vocab, args.context, args.dim, args.depth)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: lr_factor(s, 20, args.steps))
    calibration = Calibration()
    started = time.perf_counter()
    for step in range(1, args.steps + 1):
        inputs, targets = sample_windows(train_ids, args.batch, args.context)
        logits = model(inputs)
        calibration.observe(logits, targets)
        loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 40 == 0:
            record = {
                "step": step,
                "loss": round(loss.item(), 3),
                "valid_ppl": round(perplexity(model, valid_ids, args), 2),
                "ece": round(calibration.expected_error(), 4),
                "seconds": round(time.perf_counter() - started, 1),
            }
            print(json.dumps(record))


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--steps", type=int, default=240)
    cli.add_argument("--batch", type=int, default=12)
    cli.add_argument("--context", type=int, default=48)
    cli.add_argument("--vocab", type=int, default=200)
    cli.add_argument("--dim", type=int, default=48)
    cli.add_argument("--depth", type=int, default=2)
    cli.add_argument("--lr", type=float, default=5e-3)
    cli.add_argument("--seed", type=int, default=0)
    train(cli.parse_args())
