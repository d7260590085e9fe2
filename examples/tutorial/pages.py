"""Tell ruled pages from squared ones, after Augraphy has made them look scanned."""

import argparse
from collections import deque

import numpy as np
from augraphy import AugmentationSequence, AugraphyPipeline, Brightness, Gamma, Geometric


def draw_page(rng, size, is_squared):
    page = np.full((size, size, 3), 245, np.uint8)
    gap = rng.integers(8, 20)
    page[::gap] = 40
    if is_squared:
        page[:, ::gap] = 40
    return page


def make_pipeline(flip):
    lighting = AugmentationSequence([Brightness(brightness_range=(0.8, 1.1)), Gamma()])
    after = [Geometric(fliplr=1, randomize=0, p=0.5)] if flip else []
    return AugraphyPipeline(ink_phase=[], paper_phase=[lighting], post_phase=after)


def features_of(page):
    grey = page.mean(axis=2) / 255
    return np.array([grey.mean(axis=0).std(), grey.mean(axis=1).std(), 1.0])


class Classifier:
    def __init__(self, rate):
        self.rate = rate
        self.weights = np.zeros(3)

    def predict(self, features):
        return 1 / (1 + np.exp(-features @ self.weights))

    def learn(self, features, label):
        self.weights += self.rate * (label - self.predict(features)) * features


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=400)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--rate", type=float, default=2.0)
    parser.add_argument("--flip", action="store_true")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    pipeline, model, recent = make_pipeline(options.flip), Classifier(options.rate), deque(maxlen=100)
    for number in range(1, options.pages + 1):
        is_squared = rng.random() < 0.5
        features = features_of(pipeline(draw_page(rng, options.size, is_squared)))
        recent.append((model.predict(features) > 0.5) == is_squared)
        model.learn(features, is_squared)
        if number % 100 == 0:
            print(f"page {number}: accuracy {np.mean(recent):.0%}")


if __name__ == "__main__":
    main()
