import random
from collections import defaultdict

import networkx as nx
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score


class Events:
    def __init__(self):
        self.listeners = defaultdict(list)

    def on(self, name, callback):
        self.listeners[name].append(callback)

    def emit(self, name, *args):
        for callback in self.listeners[name]:
            callback(*args)


class KatzScorer:
    def __init__(self, graph, events):
        self.graph = graph
        self.beta = None
        self.adjacency = nx.to_numpy_array(graph, nodelist=sorted(graph))
        events.on("configure", self.configure)

    def configure(self, settings):
        self.beta = settings["beta"]

    def fit(self):
        identity = np.eye(len(self.graph))
        self.similarity = np.linalg.inv(identity - self.beta * self.adjacency) - identity
        return self

    def score(self, pairs):
        return [self.similarity[u, v] for u, v in pairs]


def split(week, nodes=520):
    graph = nx.powerlaw_cluster_graph(nodes, 5, 0.6, seed=week)
    positives = random.sample(sorted(graph.edges), 150)
    negatives = random.sample(sorted(nx.non_edges(graph)), 150)
    graph.remove_edges_from(positives)
    return graph, positives + negatives, [1] * 150 + [0] * 150


random.seed(0)
events = Events()
events.on("scored", lambda week, auc, ap: print(f"week {week:2d}  AUC {auc:.4f}  AP {ap:.4f}"))
aucs = []
for week in range(90):
    graph, pairs, labels = split(week)
    scorer = KatzScorer(graph, events)
    events.emit("configure", {"beta": 0.5 / max(degree for _, degree in graph.degree)})
    scores = scorer.fit().score(pairs)
    aucs.append(roc_auc_score(labels, scores))
    events.emit("scored", week, aucs[-1], average_precision_score(labels, scores))
print(f"mean AUC {np.mean(aucs):.4f}")
