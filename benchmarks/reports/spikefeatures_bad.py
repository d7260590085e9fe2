from functools import cache

import numpy as np
from scipy import signal
from sklearn.cluster import KMeans

BAND = signal.butter(4, [300, 3000], "bandpass", fs=20_000, output="sos")


class Recording:
    def __init__(self, cell_id):
        self.voltage = np.random.default_rng(cell_id).normal(size=(8, 20_000)).astype(np.float32)


@cache
def noise_level(recording, sweep):
    return float(np.median(np.abs(recording.voltage[sweep])) / 0.6745)


def describe(cell_id):
    recording = Recording(cell_id)
    rates = []
    for sweep, trace in enumerate(recording.voltage):
        filtered = signal.sosfiltfilt(BAND, trace)
        peaks, _ = signal.find_peaks(filtered, height=1.5 * noise_level(recording, sweep))
        rates.append(len(peaks))
    return np.mean(rates), np.std(rates)


table = []
for cell_id in range(500):
    table.append(describe(cell_id))
print(np.bincount(KMeans(3, random_state=0).fit_predict(table)))
