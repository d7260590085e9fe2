"""Measure how well a byte-pair vocabulary compresses assembled DNA contigs."""

import random

from tokenizers import Tokenizer, models, trainers


def contig(rng, length):
    return "".join(rng.choices("ACGT", weights=(3, 2, 2, 3), k=length))


def build_tokenizer(rng):
    tokenizer = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False)
    tokenizer.train_from_iterator([contig(rng, 200) for _ in range(300)], trainer)
    return tokenizer


def main():
    rng = random.Random(0)
    tokenizer = build_tokenizer(rng)
    bases = tokens = 0
    for _ in range(9500):
        sequence = contig(rng, rng.randint(1200, 1800))
        encoding = tokenizer.encode(sequence)
        assert tokenizer.decode(encoding.ids).replace(" ", "") == sequence
        bases += len(sequence)
        tokens += len(encoding.ids)
    print(f"{bases / tokens:.2f} bases a token")


if __name__ == "__main__":
    main()
