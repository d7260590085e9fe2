# /// script
# requires-python = ">=3.7"
# dependencies = ["spacy"]
#
# [tool.leakrepro]
# title = "A spaCy service keeps every word that it has seen"
# source = "https://github.com/explosion/spaCy/issues/5083"
# extra = "spacy"
# frameworks = ["spacy"]
# cause = "python-objects"
# signs = ["spacy."]
# steps = 200
# devices = ["cpu"]
# fidelity = "real-library"
# report = """A web application that streams text through spaCy keeps growing. Given random numbers as text, the length
# of nlp.vocab.strings rises without bound."""
# mechanism = """Each new word gets an entry in the vocabulary and in its string store, in blocks that Cython code
# allocates and lists in a dict. spaCy cannot tell when the last Doc that uses a word has gone, so it keeps them all."""
# fix = """Handle each request inside `with nlp.memory_zone():` (--memory-zone), which came with spaCy 3.8, and keep no
# Doc after it. On older releases, load the pipeline again now and then (--reload 10)."""
# caveats = "The blank pipeline and the texts are like the report's. There is no web server: a step is one request."
#
# [tool.leakrepro.reported]
# versions = { spacy = "2.2.3" }
# python = "3.7"
# date = 2020-03-02
# sizes = "An endless stream of texts, each one random number."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "One pipeline, and ever new words"
# expect = "leak"
# note = "The vocabulary gains each new word. Add --memory-zone."
#
# [tool.leakrepro.variants.memory-zone]
# role = "fix"
# about = "Each request in a memory zone"
# knobs = { memory-zone = true }
# expect = "stable"
# needs = "spacy>=3.8"
#
# [tool.leakrepro.variants.reload]
# role = "fix"
# about = "Loaded again every 10 requests"
# knobs = { reload = 10 }
# expect = "stable"
# ///
import contextlib
import gc
import random
from typing import Any

import spacy


def run(
    probe: Any,
    *,
    memory_zone: bool = False,  # handle each request inside nlp.memory_zone()
    reload: int = 0,  # load the pipeline again after this many requests; 0 is never [0..]
    batch: int = 100,  # texts in a request [1..]
) -> None:
    nlp = spacy.blank("xx")
    for step in probe.steps():
        texts = [str(random.random()) for _ in range(batch)]
        with nlp.memory_zone() if memory_zone else contextlib.nullcontext():
            sum(len(doc) for doc in nlp.pipe(texts))
        probe.counter("strings", len(nlp.vocab.strings))
        if reload and (step + 1) % reload == 0:
            nlp = spacy.blank("xx")
            gc.collect()  # a pipeline is a cycle
