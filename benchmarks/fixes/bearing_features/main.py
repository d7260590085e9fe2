import functools

import numpy as np
from scipy import signal, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RATE = 16000
BANDS = [(0, 500), (500, 1500), (1500, 3000), (3000, 5000), (5000, 8000)]


class Recording:
    def __init__(self, samples):
        sos = signal.butter(4, 40, "highpass", fs=RATE, output="sos")
        self.samples = signal.sosfiltfilt(sos, samples)

    @classmethod
    def simulate(cls, faulty, seconds=4):
        t = np.arange(RATE * seconds) / RATE
        samples = np.sin(2 * np.pi * np.random.uniform(90, 130) * t) + np.random.normal(0, 0.8, t.size)
        if faulty:
            samples += np.random.uniform(0, 0.4) * np.sin(2 * np.pi * 3400 * t) * (np.sin(2 * np.pi * 17 * t) > 0.7)
        return cls(samples)

    @functools.lru_cache(maxsize=None)
    def spectrogram(self):
        freqs, _, power = signal.spectrogram(self.samples, RATE, nperseg=512, noverlap=256)
        return freqs, power

    def band_stats(self, low, high):
        freqs, power = self.spectrogram()
        energy = power[(freqs >= low) & (freqs < high)].sum(axis=0)
        return [np.log(energy.mean()), energy.std() / energy.mean()]

    def features(self):
        envelope = np.abs(signal.hilbert(self.samples))
        _, modulation = signal.welch(envelope, RATE, nperseg=8192, noverlap=7168)
        shape = [stats.kurtosis(self.samples), stats.skew(envelope), np.log(modulation[5:15].max())]
        return [v for band in BANDS for v in self.band_stats(*band)] + shape


def main(n=260):
    labels = np.arange(n) % 2
    table = []
    for i, faulty in enumerate(labels, 1):
        table.append(Recording.simulate(faulty).features())
        if i % 50 == 0:
            print(f"processed {i}/{n}")
    np.save("features.npy", table)
    scores = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), np.array(table), labels, cv=5)
    print(f"accuracy {scores.mean():.3f} +/- {scores.std():.3f}")


if __name__ == "__main__":
    main()
