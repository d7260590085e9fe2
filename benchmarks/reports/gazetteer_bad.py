"""Keep an entity matcher up to date and publish it after every round of labelling."""

import pickle
import random
import string
import tempfile
from pathlib import Path

import ahocorasick


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 11)))


def publish(matcher, path):
    payload = pickle.dumps(matcher)
    path.write_bytes(payload)


def main():
    rng = random.Random(3)
    names = [word(rng) for _ in range(3000)]
    vocabulary = names + [word(rng) for _ in range(6000)]
    matcher = ahocorasick.Automaton(ahocorasick.STORE_INTS)
    for name in names:
        matcher.add_word(name, 0)
    hits = 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1000):
            matcher.add_word(rng.choice(names), rng.randrange(5))
            matcher.make_automaton()
            text = " ".join(rng.choices(vocabulary, k=20000))
            hits += sum(1 for _ in matcher.iter(text))
            publish(matcher, Path(folder) / "matcher.bin")
    print("mentions:", hits)


if __name__ == "__main__":
    main()
