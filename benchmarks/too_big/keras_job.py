"""Fit a Keras model for a few batches: keras_job.py conv|wide|table|lstm BATCH"""

import sys

import advice
import keras
import numpy as np
from keras import layers

name, batch = sys.argv[1], int(sys.argv[2])
if name == "conv":
    shape = (96, 96, 3)
    body = [layer for _ in range(5) for layer in (layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU())]
    body.append(layers.GlobalAveragePooling2D())
elif name == "wide":
    shape, body = (2048,), [layers.Dense(2048, activation="relu") for _ in range(12)]
elif name == "table":
    shape, body = (4,), [layers.Embedding(400_000, 128), layers.Flatten()]
else:
    shape, body = (200, 16), [layers.LSTM(128)]
model = keras.Sequential([keras.Input(shape), *body, layers.Dense(1)])
model.compile(**{"optimizer": "adam", **advice.arguments("optimizer")}, loss="mse")
samples = 6 * batch
model.fit(np.ones((samples, *shape), "uint8"), np.ones(samples), batch_size=advice.batch(batch), verbose=0)
