import random

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)

reader = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(64, 40, (8, 3), padding=(0, 1)),
).eval()


def next_lines(n=4):
    width = random.randint(200, 1400)
    return torch.rand(n, 3, 32, width)


@torch.inference_mode()
def transcribe(lines):
    best = reader(lines).squeeze(2).argmax(dim=1)
    return [row.unique_consecutive().tolist() for row in best]


characters = 0
for page in range(110):
    characters += sum(len(text) for text in transcribe(next_lines()))
    if page % 20 == 0:
        print(f"page {page}: {characters} characters so far")
