import tempfile
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure

SIZE, FRAMES = 384, 240


def simulate():
    y, x = np.mgrid[:SIZE, :SIZE] - SIZE / 2
    now = before = np.exp(-(x**2 + y**2) / 60)
    while True:
        around = np.roll(now, 1, 0) + np.roll(now, -1, 0) + np.roll(now, 1, 1) + np.roll(now, -1, 1)
        now, before = 2 * now - before + 0.4 * (around - 4 * now), now
        yield now


fig = Figure(figsize=(3, 2))
ax = fig.add_subplot(xlim=(0, SIZE), ylim=(-0.5, 1))
(profile,) = ax.plot(np.zeros(SIZE))


def draw(field):
    profile.set_ydata(field[SIZE // 2])
    return (profile,)


movie = FuncAnimation(fig, draw, frames=simulate, save_count=FRAMES)
with tempfile.TemporaryDirectory() as folder:
    movie.save(Path(folder) / "wave.html", writer="html", dpi=60)
    print(len(list(Path(folder).rglob("*.png"))), "frames written")
