# keeper = "Vocab"
# remedies = ["memory_zone"]
# needs = ["spacy>=3.8"]
import contextlib
import sys

import spacy

import leakrepro

nlp = spacy.blank("xx")
for step in range(200):
    with nlp.memory_zone() if "memory_zone" in sys.argv else contextlib.nullcontext():
        sum(len(doc) for doc in nlp.pipe(f"word{step}x{index}" for index in range(300)))
    leakrepro.step()
