from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
from scipy import signal

BAND = signal.butter(8, [0.02, 0.6], "bandpass", output="sos")


def spectrogram(clip):
    audio = np.random.default_rng(clip).normal(size=160_000)
    audio = signal.sosfiltfilt(BAND, audio)
    _, _, spectrum = signal.stft(audio, nperseg=512)
    return np.log1p(np.abs(spectrum)).astype(np.float32)


floor = np.zeros(257)
with ThreadPoolExecutor(max_workers=1) as pool:
    jobs = {pool.submit(spectrogram, clip): clip for clip in range(450)}
    for done, job in enumerate(as_completed(jobs), start=1):
        clip = jobs[job]
        floor += (job.result().mean(axis=1) - floor) / done
        if done % 15 == 0:
            print(f"clip {clip}: mean level {floor.mean():.5f}")
