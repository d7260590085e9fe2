"""Click-through-rate model (deep and cross) trained with Keras on a synthetic ad log."""

import argparse
import queue

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FIELDS = {"user": 1500, "item": 900, "site": 120, "hour": 24}
NUMERIC = 8


class AdLog:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.effects = {name: self.rng.normal(0, 0.7, size) for name, size in FIELDS.items()}
        self.slopes = self.rng.normal(0, 0.3, NUMERIC)

    def impressions(self, count):
        columns = {name: (size * self.rng.random(count) ** 2).astype("int32") for name, size in FIELDS.items()}
        numeric = self.rng.normal(size=(count, NUMERIC)).astype("float32")
        logit = numeric @ self.slopes + 0.5 * numeric[:, 0] * numeric[:, 1] - 1.0
        for name, ids in columns.items():
            logit += self.effects[name][ids]
        clicks = self.rng.random(count) < 1 / (1 + np.exp(-logit))
        return {**columns, "numeric": numeric}, clicks.astype("float32")[:, None]


class Cross(layers.Layer):
    def build(self, shape):
        width = shape[0][-1]
        self.kernel = self.add_weight(shape=(width, width), initializer="glorot_uniform", name="kernel")
        self.bias = self.add_weight(shape=(width,), initializer="zeros", name="bias")

    def call(self, inputs):
        base, current = inputs
        return base * (keras.ops.matmul(current, self.kernel) + self.bias) + current


def build_model(dim, cross_layers):
    inputs = {name: keras.Input((), dtype="int32", name=name) for name in FIELDS}
    parts = [layers.Embedding(size, dim, name=f"{name}_table")(inputs[name]) for name, size in FIELDS.items()]
    inputs["numeric"] = keras.Input((NUMERIC,), name="numeric")
    base = layers.Concatenate()([*parts, inputs["numeric"]])
    crossed = base
    for _ in range(cross_layers):
        crossed = Cross()([base, crossed])
    deep = layers.Dense(128, activation="relu")(base)
    deep = layers.Dense(64, activation="relu")(layers.Dropout(0.1)(deep))
    output = layers.Dense(1, activation="sigmoid")(layers.Concatenate()([crossed, deep]))
    return keras.Model(inputs, output)


class DashboardFeed(keras.callbacks.Callback):
    """Publishes training events for the live embedding projector."""

    def __init__(self, tables):
        super().__init__()
        self.tables = tables
        self.events = queue.Queue()

    def on_train_batch_end(self, batch, logs=None):
        vectors = {name: self.model.get_layer(f"{name}_table").get_weights()[0] for name in self.tables}
        self.events.put({"batch": batch, "loss": float(logs["loss"]), "vectors": vectors})

    def stream(self):
        while True:
            yield self.events.get()


class EpochSummary(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.best = 0.0

    def on_epoch_end(self, epoch, logs=None):
        marker = " *" if logs["val_auc"] > self.best else ""
        self.best = max(self.best, logs["val_auc"])
        print(f"epoch {epoch + 1}: loss {logs['loss']:.4f} val_auc {logs['val_auc']:.4f}{marker}")


def print_lift_table(predicted, clicks, buckets=5):
    order = np.argsort(-predicted.ravel())
    print("bucket  predicted  observed  lift")
    for number, rows in enumerate(np.array_split(order, buckets), start=1):
        observed = clicks[rows].mean()
        print(f"{number:6d}  {predicted[rows].mean():9.3f}  {observed:8.3f}  {observed / clicks.mean():4.2f}")


def get_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--steps-per-epoch", type=int, default=80)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--embedding-dim", type=int, default=32)
    parser.add_argument("--cross-layers", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--project", nargs="+", default=["user", "item"], choices=list(FIELDS))
    parser.add_argument("--seed", type=int, default=21)
    return parser.parse_args()


def main():
    options = get_options()
    keras.utils.set_random_seed(options.seed)
    source = AdLog(options.seed)
    rows = options.steps_per_epoch * options.batch_size
    train = tf.data.Dataset.from_tensor_slices(source.impressions(rows)).shuffle(4096).batch(options.batch_size)
    valid_x, valid_y = source.impressions(4096)
    valid = tf.data.Dataset.from_tensor_slices((valid_x, valid_y)).batch(512)

    model = build_model(options.embedding_dim, options.cross_layers)
    model.compile(
        optimizer=keras.optimizers.Adam(options.learning_rate),
        loss="binary_crossentropy",
        metrics=[keras.metrics.AUC(name="auc")],
    )
    callbacks = [
        EpochSummary(),
        DashboardFeed(options.project),
        keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
        keras.callbacks.TerminateOnNaN(),
    ]
    model.fit(train, validation_data=valid, epochs=options.epochs, callbacks=callbacks, shuffle=False, verbose=0)
    print_lift_table(model.predict(valid, verbose=0), valid_y)


if __name__ == "__main__":
    main()
