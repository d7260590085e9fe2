"""A model that is in a cycle with its card."""


class Layer:
    def __init__(self):
        self.weights = bytearray(20_000)


class Ranker:
    def __init__(self):
        self.layers = [Layer() for _ in range(8)]
        for layer in self.layers:
            layer.siblings = self.layers
        self.card = Card(self)

    def score(self, question):
        return question


class Card:
    def __init__(self, model):
        self.model = model
