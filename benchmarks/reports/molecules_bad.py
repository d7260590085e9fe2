"""Screen generated molecule strings with a fixed graph model."""

import numpy as np

ALPHABET = list("CNOSFP")
GRAPHS = {}


def build_graph(smiles):
    kinds = np.array([ALPHABET.index(atom) for atom in smiles])
    positions = np.arange(len(kinds))
    adjacency = np.exp(-np.abs(positions[:, None] - positions[None, :]))
    return np.eye(len(ALPHABET))[kinds], adjacency


def featurize(smiles):
    graph = GRAPHS.get(smiles)
    if graph is None:
        graph = build_graph(smiles)
        GRAPHS[smiles] = graph
    return graph


def predict(layers, smiles):
    hidden, adjacency = featurize(smiles)
    for weights in layers:
        hidden = np.tanh(adjacency @ hidden @ weights)
    return float(hidden.mean())


def main():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=(size, 64)) / 8 for size in (len(ALPHABET), 64, 64, 64)]
    best = (-1.0, "")
    for _ in range(90000):
        smiles = "".join(rng.choice(ALPHABET, size=rng.integers(20, 45)))
        best = max(best, (predict(layers, smiles), smiles))
    print("best candidate:", best)


if __name__ == "__main__":
    main()
