import logging
import random
import sys
from logging.handlers import MemoryHandler

import networkx as nx

console = logging.StreamHandler(sys.stdout)
console.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
log = logging.getLogger("links")
log.setLevel(logging.INFO)
buffered = MemoryHandler(capacity=1000, target=console)
log.addHandler(buffered)


def split(graph, held_out):
    positives = random.sample(list(graph.edges), held_out)
    negatives = []
    while len(negatives) < held_out:
        u, v = random.sample(range(len(graph)), 2)
        if not graph.has_edge(u, v):
            negatives.append((u, v))
    train = graph.copy()
    train.remove_edges_from(positives)
    return train, positives, negatives


def auc(train, positives, negatives):
    pos = [s for *_, s in nx.resource_allocation_index(train, positives)]
    neg = [s for *_, s in nx.resource_allocation_index(train, negatives)]
    return sum((p > n) + 0.5 * (p == n) for p in pos for n in neg) / (len(pos) * len(neg))


def main():
    random.seed(12)
    results = []
    for repeat in range(110):
        train, positives, negatives = split(nx.powerlaw_cluster_graph(1200, 5, 0.6), 200)
        results.append(auc(train, positives, negatives))
        log.info("repeat %d on %s: AUC %.4f", repeat, train, results[-1])
    log.info("mean AUC %.4f", sum(results) / len(results))
    buffered.flush()


if __name__ == "__main__":
    main()
