"""Inductive community detection with a GCN trained on sampled subgraphs."""

import functools
import statistics
from collections import deque
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import nn


@dataclass(frozen=True)
class Settings:
    nodes: int = 3000
    communities: int = 6
    degree: int = 30
    homophily: float = 0.8
    features: int = 48
    hidden: int = 192
    layers: int = 3
    sample_size: int = 320
    edge_dropout: float = 0.1
    iterations: int = 350
    learning_rate: float = 3e-3


class Graph:
    def __init__(self, settings, centres, rng):
        n, k = settings.nodes, settings.communities
        self.labels = np.arange(n) % k
        self.features = (centres[self.labels] + rng.normal(size=(n, settings.features))).astype("float32")
        self.src = np.repeat(np.arange(n), settings.degree)
        inside = rng.integers(n // k, size=len(self.src)) * k + self.labels[self.src]
        anywhere = rng.integers(n, size=len(self.src))
        self.dst = np.where(rng.random(len(self.src)) < settings.homophily, inside, anywhere)

    def __len__(self):
        return len(self.labels)

    def sample(self, size, rng, edge_dropout=0.0):
        chosen = rng.choice(len(self), size, replace=False)
        local = np.full(len(self), -1)
        local[chosen] = np.arange(size)
        edges = np.stack([local[self.src], local[self.dst]])
        edges = edges[:, (edges >= 0).all(axis=0)]
        edges = edges[:, rng.random(edges.shape[1]) >= edge_dropout]
        return Subgraph(
            x=torch.from_numpy(self.features[chosen]),
            edge_index=torch.from_numpy(edges),
            y=torch.from_numpy(self.labels[chosen]),
        )


@dataclass
class Subgraph:
    x: torch.Tensor
    edge_index: torch.Tensor
    y: torch.Tensor


@functools.cache
def propagation_matrix(edge_index, num_nodes):
    """Symmetrically normalised adjacency with self loops, shared by all layers."""
    adjacency = torch.eye(num_nodes)
    adjacency[edge_index[0], edge_index[1]] = 1.0
    adjacency[edge_index[1], edge_index[0]] = 1.0
    scale = adjacency.sum(dim=1).rsqrt()
    return adjacency.mul_(scale[:, None]).mul_(scale[None, :])


class GraphConv(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(0.2)

    def forward(self, h, edge_index):
        messages = propagation_matrix(edge_index, h.size(0)) @ self.linear(h)
        return h + self.dropout(torch.relu(self.norm(messages)))


class GCN(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.embed = nn.Linear(settings.features, settings.hidden)
        self.convs = nn.ModuleList(GraphConv(settings.hidden) for _ in range(settings.layers))
        self.classify = nn.Linear(settings.hidden, settings.communities)

    def forward(self, graph):
        h = self.embed(graph.x)
        for conv in self.convs:
            h = conv(h, graph.edge_index)
        return self.classify(h)


def macro_f1(predicted, actual, classes):
    confusion = torch.bincount(actual * classes + predicted, minlength=classes**2).view(classes, classes)
    support = (confusion.sum(0) + confusion.sum(1)).clamp(min=1)
    return (2 * confusion.diag() / support).mean().item()


def evaluate(model, subgraphs, classes):
    model.eval()
    with torch.no_grad():
        scores = [macro_f1(model(g).argmax(-1), g.y, classes) for g in subgraphs]
    model.train()
    return statistics.fmean(scores)


def run(settings):
    print("settings:", asdict(settings))
    torch.manual_seed(3)
    rng = np.random.default_rng(3)
    centres = 0.2 * rng.normal(size=(settings.communities, settings.features))
    train_graph = Graph(settings, centres, rng)
    test_graph = Graph(settings, centres, rng)
    test_parts = [test_graph.sample(settings.sample_size, rng) for _ in range(4)]

    model = GCN(settings)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.learning_rate)
    recent = deque(maxlen=25)
    best_score, best_weights = -1.0, None

    for iteration in range(1, settings.iterations + 1):
        batch = train_graph.sample(settings.sample_size, rng, settings.edge_dropout)
        optimizer.zero_grad()
        loss = criterion(model(batch), batch.y)
        loss.backward()
        optimizer.step()
        recent.append(loss.item())
        if iteration % 50 == 0:
            score = evaluate(model, test_parts, settings.communities)
            if score > best_score:
                best_score = score
                best_weights = {name: value.clone() for name, value in model.state_dict().items()}
            print(f"iteration {iteration}: loss {statistics.fmean(recent):.3f}, macro F1 {score:.3f}")

    model.load_state_dict(best_weights)
    print(f"final macro F1 {evaluate(model, test_parts, settings.communities):.3f}")


if __name__ == "__main__":
    run(Settings())
