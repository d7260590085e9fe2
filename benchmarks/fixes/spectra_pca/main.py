import tempfile
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
from sklearn.decomposition import IncrementalPCA

CHANNELS = 128
WAVELENGTHS = np.linspace(0, 1, CHANNELS)
PEAKS = np.exp(-((WAVELENGTHS - np.linspace(0.1, 0.9, 6)[:, None]) ** 2) / 0.002)


def acquire(path, run, rows=2400):
    rng = np.random.default_rng(run)
    spectra = rng.gamma(2.0, size=(rows, len(PEAKS))) @ PEAKS + rng.normal(0, 0.2, (rows, CHANNELS))
    with h5py.File(path, "w") as f:
        f["spectra"] = spectra
        f["valid"] = rng.random(rows) > 0.05
        f.attrs["gain"] = rng.uniform(0.95, 1.05)


def main(runs=150):
    pca = IncrementalPCA(n_components=6)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        progress = stack.enter_context(open("variance.tsv", "w"))
        for run in range(runs):
            path = scratch / f"run{run:04d}.h5"
            acquire(path, run)
            shard = stack.enter_context(h5py.File(path, "r", driver="core"))
            spectra = shard["spectra"][:][shard["valid"][:]] / shard.attrs["gain"]
            pca.partial_fit(spectra)
            explained = pca.explained_variance_ratio_.sum()
            print(run, f"{explained:.6f}", sep="\t", file=progress)
            if run % 8 == 0:
                print(f"run {run}: {int(pca.n_samples_seen_)} spectra, {explained:.3%} of variance")
    np.save("components.npy", pca.components_)


if __name__ == "__main__":
    main()
