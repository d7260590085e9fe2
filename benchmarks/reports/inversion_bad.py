"""Reconstruct images from the activations they cause in a fixed encoder."""

import torch
from torch import nn

IMAGES = 36
STEPS = 12


class Probe:
    def __init__(self, encoder, layer):
        self.encoder = encoder
        self.outputs = []
        encoder[layer].register_forward_hook(self.record)

    def record(self, _module, _inputs, output):
        self.outputs.append(output)

    def __call__(self, image):
        self.outputs.clear()
        self.encoder(image)
        return self.outputs[0]


def reconstruct(encoder, original):
    probe = Probe(encoder, layer=3)
    target = probe(original)
    guess = torch.zeros_like(original, requires_grad=True)
    optimizer = torch.optim.Adam([guess], lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(probe(guess), target)
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv2d(3, 48, 5), nn.ReLU(), nn.Conv2d(48, 32, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    encoder.requires_grad_(False)
    for index in range(IMAGES):
        print(f"image {index}: loss {reconstruct(encoder, torch.rand(1, 3, 96, 96)):.5f}")


if __name__ == "__main__":
    main()
