"""Fit one small demand model per store and report its training error."""

import keras
import numpy as np

STORES = 16
FEATURES = 64


def build():
    layers = [keras.layers.Dense(512, activation="relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((FEATURES,)), *layers, keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    return model


def fit_store(rng):
    features = rng.normal(size=(128, FEATURES)).astype("float32")
    demand = features @ rng.normal(size=(FEATURES, 1)).astype("float32")
    model = build()
    result = model.fit(features, demand, batch_size=64, epochs=1, verbose=0)
    return result.history["loss"][-1]


def main():
    rng = np.random.default_rng(0)
    for store in range(STORES):
        print(f"store {store}: error {fit_store(rng):.2f}")
        keras.backend.clear_session()


if __name__ == "__main__":
    main()
