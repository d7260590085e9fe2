import os

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.neural_network import MLPClassifier

matplotlib.use("Agg")
os.makedirs("frames", exist_ok=True)

X, y = make_moons(600, noise=0.25, random_state=1)
gx, gy = np.meshgrid(np.linspace(-2, 3, 90), np.linspace(-1.5, 2, 70))
grid = np.column_stack([gx.ravel(), gy.ravel()])
clf = MLPClassifier((32, 32), learning_rate_init=0.01, random_state=1)


def draw(epoch):
    fig, ax = plt.subplots(figsize=(8, 6), dpi=110)
    ax.contourf(gx, gy, clf.predict_proba(grid)[:, 1].reshape(gx.shape), levels=10, cmap="RdBu", alpha=0.7)
    ax.scatter(X[:, 0], X[:, 1], c=y, cmap="RdBu", s=10)
    ax.set_title(f"epoch {epoch}")
    fig.savefig(f"frames/{epoch:03d}.png")
    plt.cla()


for epoch in range(90):
    clf.partial_fit(X[:450], y[:450], classes=[0, 1])
    print(f"epoch {epoch}: loss {clf.loss_:.4f}, held-out accuracy {clf.score(X[450:], y[450:]):.3f}")
    draw(epoch)

print("frames written:", len(os.listdir("frames")))
