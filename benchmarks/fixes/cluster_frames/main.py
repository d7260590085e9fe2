import os

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import MiniBatchKMeans

matplotlib.use("Agg")


def draw(points, model, path):
    fig, ax = plt.subplots(figsize=(7, 6))
    ax.scatter(*points.T, c=model.predict(points), s=6, cmap="tab10")
    ax.scatter(*model.cluster_centers_.T, c="black", marker="x")
    ax.set(xlim=(-10, 10), ylim=(-10, 10), title=os.path.basename(path))
    fig.savefig(path)
    plt.close(path)


def main():
    os.makedirs("frames", exist_ok=True)
    rng = np.random.default_rng(1)
    centres = rng.uniform(-6, 6, (5, 2))
    model = MiniBatchKMeans(5, random_state=0, n_init=1)
    for day in range(70):
        centres += rng.normal(0, 0.08, centres.shape)
        points = centres[rng.integers(5, size=600)] + rng.normal(0, 0.7, (600, 2))
        model.partial_fit(points)
        draw(points, model, f"frames/day_{day:02d}.png")
        print(f"day {day}: inertia per point {-model.score(points) / len(points):.3f}")


if __name__ == "__main__":
    main()
