"""Save a preview of the latest spectrogram while a recording is processed."""

import io

import matplotlib.pyplot as plt
import numpy as np

plt.switch_backend("Agg")


def spectrogram(rng):
    signal = rng.normal(size=(500, 2048))
    return np.log1p(np.abs(np.fft.rfft(signal * np.hanning(2048)))).T


def show(axes, power, index):
    axes.imshow(power, origin="lower", aspect="auto", interpolation="nearest")
    axes.set_title(f"segment {index}")


def main():
    rng = np.random.default_rng(0)
    figure, axes = plt.subplots(figsize=(3, 2), dpi=60)
    for index in range(140):
        show(axes, spectrogram(rng), index)
        if index % 15 == 0:
            preview = io.BytesIO()
            figure.savefig(preview, format="png")
    plt.close(figure)
    print("preview bytes:", preview.tell())


if __name__ == "__main__":
    main()
