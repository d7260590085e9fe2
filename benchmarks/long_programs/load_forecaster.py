"""Online quantile forecasting of electricity load from a stream of smart-meter readings."""

import logging
from collections import Counter
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

LOG = logging.getLogger("forecaster")
QUANTILES = (0.1, 0.5, 0.9)


@dataclass
class JobConfig:
    meters: int = 64
    samples_per_hour: int = 12
    lookback_hours: int = 96
    horizon_hours: int = 12
    deliveries: int = 450
    outage_rate: float = 0.35
    filters: int = 24
    learning_rate: float = 2e-3
    seed: int = 4


class DataQualityError(ValueError):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


class MeterFeed:
    def __init__(self, config, seed):
        self.config = config
        self.rng = np.random.default_rng(seed)
        hours = config.lookback_hours + config.horizon_hours
        self.clock = np.arange(hours * config.samples_per_hour) / config.samples_per_hour

    def clean_readings(self):
        shape = (self.config.meters, 1)
        angle = 2 * np.pi * (self.clock + self.rng.uniform(0, 24, shape)) / 24
        profile = 1 + 0.4 * np.sin(angle) + 0.2 * np.sin(2 * angle + 1)
        return self.rng.lognormal(0, 0.4, shape) * profile * self.rng.gamma(20, 0.05, angle.shape)

    def __iter__(self):
        for _ in range(self.config.deliveries):
            readings = self.clean_readings()
            if self.rng.random() < self.config.outage_rate:
                meter, start = self.rng.integers(self.config.meters), self.rng.integers(len(self.clock) - 30)
                readings[meter, start : start + 30] = self.rng.choice([np.nan, -1.0])
            yield readings


def check_quality(readings):
    missing = int(np.isnan(readings).sum())
    if missing:
        raise DataQualityError("gap", f"{missing} samples are missing")
    if readings.min() < 0:
        raise DataQualityError("negative", f"lowest reading is {readings.min():.1f}")


def to_examples(readings, config):
    check_quality(readings)
    hourly = readings.reshape(len(readings), -1, config.samples_per_hour).mean(-1)
    past, future = np.split(hourly, [config.lookback_hours], axis=1)
    level = past.mean(1, keepdims=True)
    return (past / level - 1)[..., None].astype("float32"), (future / level - 1).astype("float32")


def pinball(actual, forecast):
    error = actual[..., None] - forecast
    levels = tf.constant(QUANTILES)
    return tf.reduce_mean(tf.maximum(levels * error, (levels - 1) * error))


class OnlineLearner:
    def __init__(self, config):
        self.config = config
        self.network = keras.Sequential(
            [
                keras.Input((config.lookback_hours, 1)),
                keras.layers.Conv1D(config.filters, 5, strides=2, activation="relu"),
                keras.layers.Conv1D(config.filters, 5, strides=2, activation="relu"),
                keras.layers.Flatten(),
                keras.layers.Dense(config.horizon_hours * len(QUANTILES)),
                keras.layers.Reshape((config.horizon_hours, len(QUANTILES))),
            ]
        )
        self.optimizer = keras.optimizers.Adam(config.learning_rate)
        self.loss = keras.metrics.Mean()
        self.rejected = []

    @tf.function
    def update(self, past, future):
        with tf.GradientTape() as tape:
            loss = pinball(future, self.network(past, training=True))
        weights = self.network.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        self.loss.update_state(loss)

    def consume(self, number, readings):
        try:
            past, future = to_examples(readings, self.config)
        except DataQualityError as error:
            self.rejected.append((number, error))
            return
        self.update(tf.constant(past), tf.constant(future))

    def backtest(self, past, future):
        low, median, high = np.moveaxis(self.network(past).numpy(), -1, 0)
        return np.abs(median - future).mean(), ((low <= future) & (future <= high)).mean()

    def quality_summary(self):
        return dict(Counter(error.code for _, error in self.rejected))


def main():
    logging.basicConfig(format="%(levelname)s %(message)s")
    LOG.setLevel(logging.INFO)
    config = JobConfig()
    keras.utils.set_random_seed(config.seed)
    holdout = to_examples(MeterFeed(config, config.seed + 1).clean_readings(), config)
    learner = OnlineLearner(config)
    for number, readings in enumerate(MeterFeed(config, config.seed), start=1):
        learner.consume(number, readings)
        if number % 50 == 0:
            mae, coverage = learner.backtest(*holdout)
            loss = float(learner.loss.result())
            LOG.info("delivery %d: pinball %.4f, MAE %.4f, coverage %.2f", number, loss, mae, coverage)
            learner.loss.reset_state()
    LOG.info("skipped deliveries by cause: %s", learner.quality_summary())


if __name__ == "__main__":
    main()
