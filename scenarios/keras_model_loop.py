# /// script
# requires-python = ">=3.7"
# dependencies = ["tensorflow", "numpy"]
#
# [tool.leakrepro]
# title = "Keras models built in a loop"
# source = "https://github.com/keras-team/keras/issues/2102"
# extra = "tensorflow"
# frameworks = ["keras", "tensorflow"]
# cause = "retracing"
# steps = 20
# fidelity = "nearest-release"
# report = """Cross-validation and parameter searches, which build one model after another, run out of memory on the
# TensorFlow backend and not on Theano. Keras gained clear_session() for this."""
# mechanism = """On TensorFlow 1, every model adds its operations to one default graph, and its weights to one session.
# Today far less is left: each model traces its own training functions, and Keras keeps some of that until it is
# cleared."""
# fix = """Build one model and restore its weights (--reuse), or call clear_session() between models (--clear-session).
# Today that still leaves 2 to 3 KiB a model."""
# caveats = """The releases of 2016 do not run on Python 3.7, so --as-reported uses TensorFlow 1.13.1, the first that
# does, with the Keras inside it. Discarded models are cycles, so it collects after each; with --no-collect they wait
# for Python's collector, and the curve is a sawtooth that a short run cannot judge."""
#
# [tool.leakrepro.reported]
# versions = { tensorflow = "0.x of 2016" }
# nearest = { versions = { tensorflow = "1.13.1" }, date = 2019-03-01 }
# python = "3.7"
# cause = "growing-graph"
# sizes = "Not known."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "A new model for each fold"
# expect = "leak"
# note = "Each model leaves something in Keras's global state. Add --clear-session to stop it."
#
# [tool.leakrepro.variants.clear-session]
# role = "fix"
# about = "clear_session() after each"
# knobs = { clear-session = true }
# steps = 120
# expect = "leak"
# expect-reported = "stable"
# note = "About 1% of the leak is left. It takes a hundred models to see, and --reuse stops that too."
#
# [tool.leakrepro.variants.reuse]
# role = "fix"
# about = "One model, its weights restored"
# knobs = { reuse = true }
# expect = "stable"
# ///
import gc
from typing import Any

import numpy as np
import tensorflow as tf


def build(width: int) -> Any:
    layers = tf.keras.layers
    inputs = layers.Input((width,))
    model = tf.keras.Model(inputs, layers.Dense(1)(layers.Dense(width, activation="relu")(inputs)))
    model.compile("sgd", "mse")
    return model


def run(
    probe: Any,
    *,
    clear_session: bool = False,  # call clear_session() after each fold
    reuse: bool = False,  # build one model, and restore its first weights for each fold
    collect: bool = True,  # call gc.collect() after each fold
    width: int = 512,  # inputs, and units in the hidden layer [1..]
) -> None:
    if reuse and clear_session:
        probe.refuse("--clear-session would discard the model that --reuse keeps. Choose one.")
    rng = np.random.RandomState(probe.seed)
    shared = build(width) if reuse else None
    first_weights = shared.get_weights() if shared else None
    for _ in probe.steps():
        model = shared or build(width)
        if shared:
            shared.set_weights(first_weights)
        fold = rng.normal(size=(64, width)).astype("float32")
        model.fit(fold, fold[:, 0], verbose=0)
        del model
        if clear_session:
            tf.keras.backend.clear_session()
        if collect:
            gc.collect()
