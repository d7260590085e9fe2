"""Classify batches of support tickets and encode each result as a JSON response."""

import numpy as np
import orjson

CLASSES = np.array(["billing", "delivery problem", "account recovery", "feature request", "other"])


def classify(weights, features):
    logits = features @ weights
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {
        "label": CLASSES[logits.argmax(axis=1)].tolist(),
        "confidence": odds.max(axis=1) / odds.sum(axis=1),
    }


def as_list(value):
    return value.tolist()


def encode(result):
    return orjson.dumps(result, default=as_list, option=orjson.OPT_SERIALIZE_NUMPY)


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(96, len(CLASSES)))
    sent = 0
    for _ in range(14000):
        result = classify(weights, rng.normal(size=(400, 96)))
        sent += len(encode(result))
    print("bytes sent:", sent)


if __name__ == "__main__":
    main()
