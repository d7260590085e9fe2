# /// script
# requires-python = ">=3.7"
# dependencies = ["jax", "flax", "optax", "numpy"]
#
# [tool.leakrepro]
# title = "Flax LSTM grows with each new length, or without jit"
# source = "https://github.com/google/flax/issues/2187"
# extra = "jax"
# frameworks = ["flax", "jax"]
# cause = "recompilation"
# steps = 120
# fidelity = "real-library"
# report = """
# A text classifier that runs nn.scan over an OptimizedLSTMCell grew on the CPU until a 16 GB machine killed it. The
# first reporter had a fixed length but no jit around the training step. A second had a different length in each
# batch; padding to one length ended the growth and cut an epoch from 3 hours to about 20 minutes."""
# mechanism = """
# JAX caches each program that it compiles. Under jit, each new batch shape is a new program. Without jit, nn.scan
# traces a new loop body at each call, so the forward and backward loops are compiled again even at one length. The
# caches are bounded by entries, not bytes, and gc.collect() does not empty them."""
# fix = """
# Wrap the training step in jax.jit, and give it few shapes: pad every batch to one length (--pad) or round lengths up
# to a multiple (--bucket 32). nn.remat does not help, because the growth is not in the activations."""
# caveats = """
# The data is synthetic and the vocabulary small. The optimizer is plain SGD and most XLA optimisations are off
# (--optimize turns them on), which shortens each compilation and leaves the growth much the same. --vary-length uses
# each length up to --max-length once and then repeats, so a run longer than that levels off. nn.remat, which the
# reporter used, is off unless asked for."""
#
# [tool.leakrepro.reported]
# versions = { flax = "0.4.0", jax = "0.3.1", optax = "0.1.1" }
# python = "3.7"
# date = 2022-06-11
# nearest.versions = { flax = "0.6.11", jax = "0.4.13", jaxlib = "0.4.13" }
# nearest.python = ">=3.9,<3.12"
# nearest.date = 2023-06-30
# sizes = "Embedding 50, LSTM 75 and batch 32, on the CPU of a 16 GB machine."
#
# [tool.leakrepro.variants.default]
# role = "control"
# about = "Fixed length with jit"
# expect = "stable"
# note = """
# This is the healthy control: one shape, compiled once. Add --vary-length or --no-jit to see the reported leaks."""
#
# [tool.leakrepro.variants.vary-length]
# role = "reported"
# about = "A new length in each batch"
# knobs = { vary-length = true }
# expect = "leak"
# steps = 14
# note = """
# Each new length compiles the training step again, and JAX keeps every program. Add --pad or --bucket 32 to stop
# it."""
#
# [tool.leakrepro.variants.no-jit]
# role = "reported"
# about = "Fixed length without jit"
# knobs = { jit = false }
# expect = "leak"
# steps = 14
# note = """
# Without jit, the scan is compiled again at each step, and JAX keeps every program. Wrap the training step in jax.jit
# to stop it."""
#
# [tool.leakrepro.variants.pad]
# role = "fix"
# about = "Varying lengths, padded to the longest"
# knobs = { vary-length = true, pad = true }
# expect = "stable"
# note = "Every batch has one shape, so the step compiles once. Short batches now cost as much as the longest."
#
# [tool.leakrepro.variants.bucket]
# role = "fix"
# about = "Varying lengths, rounded up to 32"
# knobs = { vary-length = true, bucket = 32 }
# expect = "stable"
# note = "The step compiles once for each bucket, during warm-up, and wastes less work than padding to the longest."
#
# [tool.leakrepro.variants.remat]
# role = "other"
# about = "A new length in each batch, with nn.remat"
# knobs = { vary-length = true, remat = true }
# expect = "leak"
# steps = 12
# note = "nn.remat saves activations within a step. It does nothing about the program kept for each new length."
# ///
from __future__ import annotations

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

VOCABULARY = 1000
EMBEDDING = 50
CLASSES = 2


def build_classifier(hidden: int, remat: bool) -> Any:
    cell = nn.remat(nn.OptimizedLSTMCell) if remat else nn.OptimizedLSTMCell
    lstm = nn.scan(cell, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1)
    # Before flax 0.7 a cell took its size from the carry.
    size = {"features": hidden} if "features" in nn.OptimizedLSTMCell.__dataclass_fields__ else {}

    class Classifier(nn.Module):  # type: ignore[misc]
        @nn.compact  # type: ignore[untyped-decorator]
        def __call__(self, tokens: Any, lengths: Any) -> Any:
            zeros = jnp.zeros((len(tokens), hidden))
            _, outputs = lstm(**size)((zeros, zeros), nn.Embed(VOCABULARY, EMBEDDING)(tokens))
            # Reading each sentence at its last real token keeps padding out of the loss and the gradients.
            return nn.Dense(CLASSES)(outputs[jnp.arange(len(tokens)), lengths - 1])

    return Classifier()


def run(
    probe: Any,
    *,
    vary_length: bool = False,  # give each batch a new length, up to --max-length
    jit: bool = True,  # compile the training step with jax.jit
    pad: bool = False,  # pad every batch to --max-length
    bucket: int = 1,  # pad each batch to a multiple of this many tokens [1..]
    remat: bool = False,  # recompute the cell's activations in the backward pass with nn.remat
    optimize: bool = False,  # let XLA optimise fully, which makes each compilation much slower
    max_length: int = 128,  # tokens in the longest sentence [1..]
    hidden: int = 75,  # size of the LSTM's state [1..]
    batch: int = 32,  # sentences in a batch [1..]
) -> None:
    config: Any = jax.config
    config.update("jax_disable_most_optimizations", not optimize)
    if "jax_cpu_enable_async_dispatch" in config.values:
        # Otherwise a step's scratch memory can outlive its result, and shows as spikes in the curve.
        config.update("jax_cpu_enable_async_dispatch", False)
    rng = np.random.default_rng(probe.seed)
    model = build_classifier(hidden, remat)
    optimizer = optax.sgd(0.1)

    def train_step(params: Any, state: Any, tokens: Any, lengths: Any, labels: Any) -> Any:
        def loss_of(params: Any) -> Any:
            logits = model.apply(params, tokens, lengths)
            return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, CLASSES)).mean()

        loss, gradients = jax.value_and_grad(loss_of)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, loss

    update = jax.jit(train_step) if jit else train_step
    # Drawing the weights with numpy saves compiling the initialisers, which takes seconds.
    shapes = jax.eval_shape(model.init, jax.random.PRNGKey(0), np.ones((1, 1), np.int32), np.ones(1, np.int32))
    params = jax.device_put(jax.tree_util.tree_map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), shapes))
    state = optimizer.init(params)

    def width_of(length: int) -> int:
        return max_length if pad else length + -length % bucket

    schedule = rng.permutation(max_length) + 1 if vary_length else [max_length]
    widths = set()
    for step in probe.steps():
        length = int(schedule[step % len(schedule)])
        width = width_of(length)
        tokens = np.zeros((batch, width), np.int32)
        tokens[:, :length] = rng.integers(1, VOCABULARY, (batch, length))
        labels = tokens[:, length - 1] % CLASSES
        params, state, loss = update(params, state, tokens, np.full(batch, length, np.int32), labels)
        float(loss)  # wait for the step to finish
        widths.add(width)
        probe.counter("distinct lengths", len(widths), most=len(set(map(width_of, schedule))))
