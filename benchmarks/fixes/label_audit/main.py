import keras
import numpy as np

N, DIM, CLASSES = 3000, 32, 300


class TrainingDynamics(keras.callbacks.Callback):
    """Ranks samples by how well the model agrees with their label over the course of training."""

    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y
        self.epochs = []

    def on_epoch_end(self, epoch, logs=None):
        self.epochs.append(self.model.predict_on_batch(self.x))
        print(f"epoch {epoch + 1:02d} - loss {logs['loss']:.4f}")

    def summary(self):
        rows = np.arange(len(self.y))
        gold = np.array([p[rows, self.y] for p in self.epochs])
        votes = np.array([p.argmax(axis=1) for p in self.epochs])
        return {
            "confidence": gold.mean(axis=0),
            "variability": gold.std(axis=0),
            "flips": (votes[1:] != votes[:-1]).sum(axis=0),
        }


def run():
    keras.utils.set_random_seed(13)
    clean = np.random.randint(CLASSES, size=N)
    x = (np.random.randn(CLASSES, DIM)[clean] + 0.6 * np.random.randn(N, DIM)).astype("float32")
    corrupted = np.random.rand(N) < 0.08
    y = np.where(corrupted, np.random.randint(CLASSES, size=N), clean)

    inputs = keras.Input((DIM,))
    hidden = keras.layers.Dense(64, activation="relu")(inputs)
    model = keras.Model(inputs, keras.layers.Dense(CLASSES, activation="softmax")(hidden))
    model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy")
    dynamics = TrainingDynamics(x, y)
    model.fit(x, y, batch_size=250, epochs=60, verbose=0, callbacks=[dynamics])

    stats = dynamics.summary()
    suspects = np.argsort(stats["confidence"])[: corrupted.sum()]
    print(f"{corrupted[suspects].mean():.1%} of {len(suspects)} suspects are mislabelled")
    print(f"mean flips per sample: {stats['flips'].mean():.2f}")
    np.savez("dynamics.npz", **stats)


if __name__ == "__main__":
    run()
