"""Train one of four models for a few steps. With --reference, print what PyTorch's MemTracker finds at the peak."""

import argparse
import contextlib
import json

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("model", choices=["mlp", "conv", "transformer", "embedding"])
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--evaluate", action="store_true")
parser.add_argument("--compile", action="store_true")
parser.add_argument("--reference", action="store_true")
options = parser.parse_args()
torch.manual_seed(0)


class Stack(nn.Module):
    def __init__(self, first, layers, last):
        super().__init__()
        self.first, self.layers, self.last = first, nn.ModuleList(layers), last

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = layer(x)
        return self.last(x)


def build(name, batch):
    if name == "mlp":
        layers = [nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in range(4)]
        return Stack(nn.Linear(64, 256), layers, nn.Linear(256, 10)), torch.randn(batch * 128, 64)
    if name == "conv":
        layers = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(6)]
        last = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
        return Stack(nn.Conv2d(3, 16, 3, padding=1), layers, last), torch.randn(batch, 3, 64, 64)
    if name == "transformer":
        layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(4)]
        last = nn.Sequential(nn.Flatten(), nn.Linear(128 * 64, 10))
        return Stack(nn.Embedding(1000, 128), layers, last), torch.randint(1000, (batch, 64))
    table = nn.EmbeddingBag(200_000, 64)
    return Stack(table, [], nn.Linear(64, 10)), torch.randint(200_000, (batch, 8))


model, inputs = build(options.model, options.batch)
labels = torch.randint(10, (len(inputs),))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
run = torch.compile(model, backend="aot_eager") if options.compile else model

tracker = contextlib.nullcontext()
if options.reference:
    from torch.distributed._tools.mem_tracker import MemTracker

    tracker = MemTracker()
    tracker.track_external(model, optimizer, inputs, labels)
with tracker:
    for _step in range(options.steps):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(run(inputs), labels)
        loss.backward()
        optimizer.step()
        if options.reference:
            tracker.reset_mod_stats()
        else:
            print(loss.item().hex())

if options.evaluate:
    model.eval()
    accuracy = (model(inputs.repeat_interleave(4, 0)).argmax(1) == 0).float().mean()
if options.reference:
    (peak,) = tracker.get_tracker_snapshot("peak").values()
    sizes = {getattr(kind, "name", kind): size for kind, size in peak.items()}
    parts = {"parameters": "PARAM", "gradients": "GRAD", "optimizer": "OPT"}
    print(
        json.dumps({part: sizes[kind] for part, kind in parts.items()} | {"activations": sizes["ACT"] + sizes["TEMP"]})
    )
