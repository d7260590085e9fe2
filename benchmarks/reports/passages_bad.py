"""Score sampled translations against their references and track the mean best score."""

import random

from sacrebleu.metrics import BLEU

SOURCES = 4500
SAMPLES = 6
LETTERS = "абвгдежзиклмнопрстуфхцчшыэюя"


def perturb(words, vocabulary, rng):
    return [rng.choice(vocabulary) if rng.random() < 0.3 else word for word in words]


def best_score(metric, reference, vocabulary, rng):
    target = " ".join(reference)
    best = 0.0
    for _ in range(SAMPLES):
        candidate = " ".join(perturb(reference, vocabulary, rng))
        result = metric.sentence_score(candidate, [target])
        best = max(best, result.score)
    return best


def main():
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices(LETTERS, k=rng.randint(5, 13))) for _ in range(4000)]
    metric = BLEU(effective_order=True)
    total = 0.0
    for index in range(1, SOURCES + 1):
        reference = rng.choices(vocabulary, k=80)
        total += best_score(metric, reference, vocabulary, rng)
        if index % 500 == 0:
            print(f"{index} sources: mean best BLEU {total / index:.2f}")


if __name__ == "__main__":
    main()
