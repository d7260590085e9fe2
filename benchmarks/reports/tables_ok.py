"""Decode table-structure tokens for a stream of page embeddings."""

import torch
from torch import nn

WIDTH, STEPS = 128, 24


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(40, WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, 40)
        self.register_buffer("keys", torch.zeros(STEPS, WIDTH))
        self.register_buffer("values", torch.zeros(STEPS, WIDTH))

    def forward(self, token, page, position):
        query, key, value = self.project(self.tokens(token) + page).chunk(3)
        self.keys[position] = key
        self.values[position] = value
        weights = torch.softmax(self.keys[: position + 1] @ query / WIDTH**0.5, dim=0)
        return self.head(weights @ self.values[: position + 1])


@torch.no_grad()
def recognise(decoder, page):
    token, structure = torch.tensor(0), []
    for position in range(STEPS):
        token = decoder(token, page, position).argmax()
        structure.append(int(token))
    return structure


def main():
    torch.manual_seed(0)
    decoder = Decoder().eval()
    cells = 0
    for _ in range(4800):
        cells += recognise(decoder, torch.randn(WIDTH)).count(7)
    print("cells:", cells)


if __name__ == "__main__":
    main()
