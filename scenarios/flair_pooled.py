# /// script
# requires-python = ">=3.7"
# dependencies = ["flair", "torch"]
#
# [tool.leakrepro]
# title = "A flair tagger on PooledFlairEmbeddings"
# source = "https://github.com/flairNLP/flair/issues/1593"
# extra = "flair"
# frameworks = ["flair", "torch"]
# cause = "pinned-views"
# steps = 240
# devices = ["cpu", "gpu"]
# fidelity = "real-library"
# report = """A SequenceTagger on forward and backward PooledFlairEmbeddings takes more host memory in each epoch, ever
# more slowly, and then raises MemoryError while saving a checkpoint. Plain FlairEmbeddings do not. The thread ended
# without a cause."""
# mechanism = """There are two effects, and both are bounded. On the CPU, a token's vector is a view of its whole
# batch's output, so one rare word in the pool keeps that batch alive until the next epoch empties the pool. And when
# vectors are stored between epochs, replacing the pooled ones fragments the heap: resident memory rises while the bytes
# in use stay level. On a GPU the pool holds copies, so the second effect is more likely the reporter's."""
# fix = """Clone each token's vector (--clone), so that the pool holds no views. Against the fragmentation, do not store
# vectors between epochs (embeddings_storage_mode="none"), or use plain embeddings (--no-pooled)."""
# caveats = """The language models are tiny and untrained, and the text is random. The MemoryError does not reproduce:
# flair 0.4.5 writes the pinned batches into its checkpoint, but without a spike, and current flair does not save the
# pool. Current flair also does not pool stored vectors again, so with --storage cpu the scenario makes it, as 0.4.5
# did. The fragmentation comes mostly in the second epoch on current versions. On flair 0.4.5 it is still building up
# after five, ever more slowly, so the verdict there is leak.
#
# The epochs variant shows only the fragmentation. It has few words, so that the pool's own teeth do not hide whether
# the bytes in use are level. And it keeps the batches' large temporaries out of the heap, as the reporter's GPU did:
# otherwise the holes that they leave decide how much the heap grows."""
#
# [tool.leakrepro.reported]
# versions = { flair = "0.4.5", torch = "1.4.0" }
# python = "3.7"
# date = 2020-05-08
# sizes = "Mean pooling in both directions on a V100; host memory reached 21 GB at epoch 3 and 26 GB at epoch 8."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Pooled embeddings"
# expect = "stable"
# note = """On the CPU each tooth is an epoch: the pool pins whole batches until it is emptied. That is costly, but not
# a leak. --clone removes the teeth, and --variant epochs shows growth from one epoch to the next."""
#
# [tool.leakrepro.variants.plain]
# role = "control"
# about = "Plain embeddings"
# knobs = { pooled = false }
# expect = "stable"
# note = "Without a pool, nothing outlives its batch."
#
# [tool.leakrepro.variants.clone]
# role = "fix"
# about = "Pooled, with cloned vectors"
# knobs = { clone = true }
# expect = "stable"
# note = "The pool now holds only its own vectors, not the batches that they came from."
#
# [tool.leakrepro.variants.epochs]
# role = "reported"
# about = "Vectors stored between epochs"
# knobs = { clone = true, storage = "cpu", sentences = 1920, batch = 32, dim = 2048, words = 50, mmap = true }
# expect = "plateau"
# expect-reported = "leak"
# fidelity = "forced"
# steps = 300
# note = """The first epoch fills the store of vectors. After it the bytes in use stay level, but resident memory rises
# further as replacing the pooled vectors fragments the heap."""
#
# [tool.leakrepro.variants.checkpoint]
# role = "other"
# about = "Pooled, saving after each epoch"
# knobs = { checkpoint = true }
# expect = "stable"
# note = "Saving causes no MemoryError. On flair 0.4.5 the file holds every pinned batch; current flair omits the pool."
# ///
"""A flair SequenceTagger on pooled character-level embeddings."""

from __future__ import annotations

import ctypes
import os
import random
import string
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

os.environ["USE_TF"] = "0"  # flair imports Transformers, which would load TensorFlow too

import flair
import torch
import torch.backends.mkldnn
from flair.data import Dictionary, Sentence
from flair.embeddings import FlairEmbeddings, PooledFlairEmbeddings, StackedEmbeddings
from flair.models import LanguageModel, SequenceTagger
from flair.training_utils import store_embeddings

if TYPE_CHECKING:
    from typing import Literal

TAGS = ("NOUN", "VERB", "OTHER")
M_MMAP_THRESHOLD = -3  # from malloc.h
OLD_FLAIR = flair.__version__.startswith("0.4.")


class ClonedFlairEmbeddings(FlairEmbeddings):  # type: ignore[misc]
    """Gives each token a vector of its own, instead of a view of the whole batch's output."""

    def _add_embeddings_internal(self, sentences: Any) -> Any:
        super()._add_embeddings_internal(sentences)
        for sentence in sentences:
            for token in sentence:
                token.set_embedding(self.name, token._embeddings[self.name].clone())
        return sentences


def dictionary(items: Any) -> Any:
    result = Dictionary()
    for item in items:
        result.add_item(item)
    return result


def make_corpus(rng: random.Random, size: int, vocabulary: int) -> list[Any]:
    """Tagged sentences whose words, as in real text, are a few common ones and a long tail of rare ones."""
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(vocabulary)]
    frequencies = [1 / rank for rank in range(1, len(words) + 1)]
    corpus = []
    for _ in range(size):
        sentence = Sentence(" ".join(rng.choices(words, frequencies, k=rng.randint(5, 25))), use_tokenizer=False)
        for token in sentence:
            add = token.add_tag if OLD_FLAIR else token.add_label
            add("pos", TAGS[len(token.text) % len(TAGS)])
        corpus.append(sentence)
    return corpus


def pool_sizes(pools: Any) -> tuple[int, int]:
    """The bytes of the pooled vectors, and of the tensors that they keep alive."""
    vectors = [vector for pool in pools for vector in pool.word_embeddings.values()]
    owners = {vector if vector._base is None else vector._base for vector in vectors}
    return 4 * sum(vector.numel() for vector in vectors), 4 * sum(owner.numel() for owner in owners)


def run(
    probe: Any,
    *,
    pooled: bool = True,  # wrap the embeddings in PooledFlairEmbeddings
    pooling: Literal["mean", "min", "max", "fade"] = "mean",  # how the pool merges a word's vectors
    clone: bool = False,  # copy each token's vector out of its batch
    storage: Literal["none", "cpu"] = "none",  # flair's embeddings_storage_mode; cpu keeps vectors between epochs
    checkpoint: bool = False,  # save the model after each epoch
    sentences: int = 192,  # sentences in an epoch [1..]
    batch: int = 16,  # sentences in a batch; a step is one batch [1..]
    dim: int = 256,  # width of each language model's output; the report has 2048 [1..]
    words: int = 20000,  # words in the language [1..]
    mmap: bool = False,  # keep blocks of 1 MiB or more out of malloc's heap, as batches are on a GPU
) -> None:
    if mmap:
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**20)
    flair.device = torch.device("cuda:0" if probe.device == "gpu" else "cpu")
    torch.backends.mkldnn.enabled = False  # its cache of LSTM kernels, one for each shape, would blur the controls
    rng = random.Random(probe.seed)
    corpus = make_corpus(rng, sentences, words)

    # A tiny LSTM projected up to `dim` gives vectors of a realistic size at little cost.
    characters = dictionary(string.ascii_lowercase + " \n")
    models = [LanguageModel(characters, forward, 16, 1, embedding_size=8, nout=dim) for forward in (True, False)]
    embeddings = [(ClonedFlairEmbeddings if clone else FlairEmbeddings)(model) for model in models]
    pools = [PooledFlairEmbeddings(each, pooling=pooling) for each in embeddings] if pooled else []
    tagger = SequenceTagger(
        hidden_size=8,
        embeddings=StackedEmbeddings(pools or embeddings),
        tag_dictionary=dictionary(TAGS),
        tag_type="pos",
        use_crf=False,
        word_dropout=0.0,
        locked_dropout=0.0,
        **({} if OLD_FLAIR else {"reproject_embeddings": False}),
    )
    if OLD_FLAIR:  # it has no option to leave out this square layer, which would take most of the time
        tagger.relearn_embeddings = False
        del tagger.embedding2nn
    optimizer = torch.optim.SGD(tagger.parameters(), lr=0.1)

    # ModelTrainer's loop, written out because flair 0.4 has no hook after a batch.
    starts = range(0, sentences, batch)
    for step in probe.steps():
        epoch, index = divmod(step, len(starts))
        if index == 0:
            rng.shuffle(corpus)
            tagger.train()  # this is what empties the pools
        chunk = corpus[starts[index] : starts[index] + batch]
        if storage == "cpu" and not OLD_FLAIR:  # 0.4 pools again in each epoch; newer flair skips stored vectors
            for pool in pools:
                pool._add_embeddings_internal(chunk)
        optimizer.zero_grad()
        loss = tagger.forward_loss(chunk)
        loss = loss[0] / loss[1] if isinstance(loss, tuple) else loss  # newer flair returns a sum and a count
        loss.backward()
        torch.nn.utils.clip_grad_norm_(tagger.parameters(), 5.0)
        optimizer.step()
        loss.item()
        store_embeddings(chunk, storage)

        probe.counter("epoch", epoch + 1)
        if pooled:
            pooled_bytes, pinned_bytes = pool_sizes(pools)
            probe.counter("pooled vector bytes", pooled_bytes)
            probe.counter("pinned bytes", pinned_bytes)
        if checkpoint and index == len(starts) - 1:
            with tempfile.TemporaryDirectory() as folder, probe.phase("checkpoint") as notes:
                path = Path(folder, "checkpoint.pt")
                tagger.save(path)
                notes["file_bytes"] = path.stat().st_size
