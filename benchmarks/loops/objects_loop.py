"""Arguments: the steps, the bytes to keep at each, and a file for the loop's time."""

import collections
import sys
import time
from pathlib import Path

steps, keep = map(int, sys.argv[1:3])
words = [f"word{number}" for number in range(500)]


def features(step):
    rows = [{"id": step + number, "word": word.upper(), "score": number / 7} for number, word in enumerate(words)]
    pairs = [(row["word"], f"{row['id']}:{row['score']:.2f}") for row in rows]
    return collections.Counter(text[:3] + word for word, text in sorted(pairs))


sizes, kept = [], []
began = time.perf_counter()
for step in range(steps):
    sizes.append(len(features(step)))
    if keep:
        kept.append(bytearray(keep))
Path(sys.argv[3]).write_text(str(time.perf_counter() - began))
