import json
import time

import keras
import numpy as np

MODEL_FILE = "churn.keras"
N_FEATURES = 56


def make_data(n):
    x = np.random.normal(size=(n, N_FEATURES)).astype("float32")
    score = 2.0 * x[:, 3] - 1.4 * x[:, 17] + 0.9 * x[:, 30]
    return x, (score + np.random.normal(scale=0.3, size=n) > 0).astype("float32")


def train(x, y):
    model = keras.Sequential(
        [
            keras.Input((N_FEATURES,)),
            keras.layers.Dense(512, activation="relu"),
            keras.layers.Dense(512, activation="relu"),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    history = model.fit(x, y, epochs=2, batch_size=128, verbose=0)
    print(f"training loss: {history.history['loss'][-1]:.3f}")
    model.save(MODEL_FILE)


def score(x, y):
    model = keras.models.load_model(MODEL_FILE)
    probabilities = model.predict(x, batch_size=len(x), verbose=0)[:, 0]
    return float(np.mean((probabilities > 0.5) == y))


def main():
    train(*make_data(3000))
    x, y = make_data(500)
    baseline = score(x, y)
    print(f"baseline accuracy: {baseline:.3f}")

    started = time.time()
    importance = {}
    for column in range(N_FEATURES):
        shuffled = x.copy()
        shuffled[:, column] = np.random.permutation(x[:, column])
        importance[f"f{column}"] = round(baseline - score(shuffled, y), 4)
        print(f"f{column}: {importance[f'f{column}']:+.3f}")

    print("top features:", sorted(importance, key=importance.get, reverse=True)[:3])
    print(f"took {time.time() - started:.1f} s")
    with open("importance.json", "w") as f:
        json.dump(importance, f, indent=2)


if __name__ == "__main__":
    main()
