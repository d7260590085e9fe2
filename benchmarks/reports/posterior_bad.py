"""Draw posterior samples from a neural sampler, rejecting those outside the prior's support."""

import torch
from torch import nn

WANTED = 5500


def propose(sampler, count):
    noise = torch.randn(count, 4)
    return noise + 0.1 * sampler(noise)


def sample_posterior(sampler):
    accepted, found = [], 0
    while found < WANTED:
        candidates = propose(sampler, 32)
        inside = (candidates.abs() < 0.3).all(dim=1)
        if inside.any():
            accepted.append(candidates[inside])
            found += int(inside.sum())
    return torch.cat(accepted)[:WANTED]


def main():
    torch.manual_seed(0)
    sampler = nn.Sequential(nn.Linear(4, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 4)).eval()
    samples = sample_posterior(sampler)
    print("posterior mean:", samples.mean(dim=0).tolist())


if __name__ == "__main__":
    main()
