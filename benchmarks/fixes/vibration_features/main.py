from functools import lru_cache

import numpy as np
from scipy import signal, stats

RATE = 16000


class Recording:
    def __init__(self, samples):
        self.samples = samples

    @lru_cache(maxsize=None)
    def spectrogram(self):
        return signal.spectrogram(self.samples, RATE, nperseg=256, noverlap=128)

    def band_energy(self, low, high):
        freqs, _, power = self.spectrogram()
        return np.log(power[(freqs >= low) & (freqs < high)].mean())

    def features(self):
        smooth = signal.medfilt(self.samples, 31)
        bands = [self.band_energy(low, low + 1000) for low in range(0, 8000, 1000)]
        return [*bands, stats.kurtosis(self.samples - smooth)]


def record(rng, faulty):
    t = np.arange(RATE) / RATE
    hum = np.sin(2 * np.pi * rng.uniform(80, 120) * t)
    whine = 0.05 * faulty * np.sin(2 * np.pi * rng.uniform(3100, 3900) * t)
    return Recording(hum + whine + rng.normal(0, 0.4, t.size))


if __name__ == "__main__":
    rng = np.random.default_rng(6)
    labels = rng.integers(2, size=1100)
    table = []
    for i, label in enumerate(labels):
        table.append(record(rng, label).features())
        if i % 50 == 0:
            print(f"recording {i}: 3 kHz band {table[-1][3]:.3f}")
    table = np.array(table)
    np.save("features.npy", table)
    print("t statistics:", stats.ttest_ind(table[labels == 1], table[labels == 0]).statistic.round(2).tolist())
