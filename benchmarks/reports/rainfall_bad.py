"""Regrid hourly radar fields in a thread pool and add them up into a total."""

from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
from scipy import ndimage

SIDE = 256


def read_field(hour):
    rng = np.random.default_rng(hour)
    coarse = rng.gamma(0.4, size=(SIDE // 4, SIDE // 4))
    return ndimage.gaussian_filter(ndimage.zoom(coarse, 4), 2)


def main():
    total = np.zeros((SIDE, SIDE))
    with ThreadPoolExecutor(max_workers=1) as pool:
        jobs = [pool.submit(read_field, hour) for hour in range(1500)]
        for job in as_completed(jobs):
            total += job.result()
    print(f"wettest cell: {total.max():.1f}")


if __name__ == "__main__":
    main()
