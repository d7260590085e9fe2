import io

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

rng = np.random.default_rng(0)
truth = gaussian_filter(rng.normal(size=(320, 320)), 12) * 40
estimate = np.zeros_like(truth)

fig = Figure(figsize=(3, 3), dpi=60)
ax = fig.subplots()
image = ax.imshow(estimate, vmin=-3, vmax=3, cmap="coolwarm")


def show(field, step):
    image.set_data(field)
    ax.set_title(f"step {step}")


for step in range(240):
    for _ in range(6):
        seen = rng.random(truth.shape) < 0.05
        residual = np.where(seen, truth + rng.normal(0, 0.3, truth.shape) - estimate, 0)
        estimate += 0.2 * gaussian_filter(residual, 2)
    show(estimate, step)
    if step % 10 == 0:
        print(f"step {step}: rmse {np.sqrt(np.mean((estimate - truth) ** 2)):.3f}")

picture = io.BytesIO()
fig.savefig(picture, format="png")
