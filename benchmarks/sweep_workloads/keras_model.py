"""A Keras classifier of images, whose wide dense layer sets the peak at small batches."""

import sys

import keras
import numpy as np

batch = int(sys.argv[1])
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((96, 96, 3)),
        keras.layers.Conv2D(32, 3, padding="same", activation="relu"),
        keras.layers.Conv2D(8, 1, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(256, activation="relu"),
        keras.layers.Dense(10),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
images, labels = np.random.rand(batch, 96, 96, 3).astype("float32"), np.random.randint(10, size=batch)
model.fit(images, labels, batch_size=batch, epochs=8, verbose=0)
print(model.evaluate(images, labels, batch_size=batch, verbose=0))
