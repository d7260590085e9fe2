"""Rank catalogue items for visitors, with a fallback for those without a profile."""

import numpy as np

NO_PROFILE = "visitor has no stored profile"


class ProfileStore:
    def __init__(self, rng):
        self.vectors = {visitor: rng.normal(size=24) for visitor in range(700)}

    def fetch(self, visitor):
        if visitor not in self.vectors:
            raise LookupError(NO_PROFILE)
        return self.vectors[visitor]


def recommend(store, visitor, rng):
    candidates = rng.normal(size=(600, 24))
    try:
        taste = store.fetch(visitor)
    except LookupError:
        taste = candidates.mean(axis=0)
    return int(np.argmax(np.tanh(candidates) @ taste))


def main():
    rng = np.random.default_rng(0)
    store = ProfileStore(rng)
    shown = np.zeros(600, dtype=int)
    for _ in range(50000):
        shown[recommend(store, int(rng.integers(800)), rng)] += 1
    print("most shown slot:", int(shown.argmax()))


if __name__ == "__main__":
    main()
