"""Render the frames of an animation of a drifting concentration field."""

import matplotlib.pyplot as plt
import numpy as np

FRAMES = 300
SIDE = 220


def field(x, y, time):
    return np.sin(9 * x + time) * np.cos(11 * y - time) + 0.5 * np.sin(17 * x * y + 2 * time)


def main():
    plt.switch_backend("Agg")
    x, y = np.meshgrid(np.linspace(-2, 2, SIDE), np.linspace(-2, 2, SIDE))
    levels = np.linspace(-1.5, 1.5, 12)
    figure, axes = plt.subplots(figsize=(4, 4), dpi=60)
    figure.canvas.draw()
    background = figure.canvas.copy_from_bbox(axes.bbox)
    for frame in range(FRAMES):
        figure.canvas.restore_region(background)
        bands = axes.contourf(x, y, field(x, y, frame / 20), levels=levels)
        axes.draw_artist(bands)
        pixels = np.asarray(figure.canvas.buffer_rgba())
        if frame % 25 == 0:
            print(f"frame {frame}: mean level {pixels.mean():.1f}")
    plt.close(figure)


if __name__ == "__main__":
    main()
