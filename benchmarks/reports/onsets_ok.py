"""Cut the loudest moment out of each field recording and cluster the cuts."""

import numpy as np
from scipy import signal
from sklearn.cluster import KMeans

BAND = signal.butter(6, [0.05, 0.4], btype="bandpass", output="sos")
WIDTH = 64


def load_recording(rng):
    return signal.sosfiltfilt(BAND, rng.normal(size=48000))


def loudest_moment(audio):
    envelope = np.abs(signal.hilbert(audio))
    start = int(envelope[:-WIDTH].argmax())
    return audio[start : start + WIDTH].copy()


def main():
    rng = np.random.default_rng(0)
    cuts = []
    for _ in range(2400):
        audio = load_recording(rng)
        cuts.append(loudest_moment(audio))
    labels = KMeans(4, n_init=1, random_state=0).fit_predict(np.stack(cuts))
    print("cluster sizes:", np.bincount(labels))


if __name__ == "__main__":
    main()
