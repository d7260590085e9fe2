"""Train an MLP with Keras, and print the bytes of its parameters."""

import keras
import numpy as np

model = keras.Sequential([keras.Input((1536,)), *(keras.layers.Dense(1536, activation="relu") for _ in range(4))])
model.compile(optimizer="adam", loss="mse")
data = np.ones((16 * 30, 1536), "float32")
model.fit(data, data, batch_size=16, verbose=0)
print(model.count_params() * 4)
