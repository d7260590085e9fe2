"""Count the labels given to seeded curves whose right verdict is known."""

import argparse
import sys
from collections import Counter

import numpy as np
from support import ROOT

sys.path.insert(0, str(ROOT))
from leakrepro.experiments.judging import judge
from tests.support import curves, measurement_of

LENGTHS = (30, 100, 500)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300)
    seeds = parser.parse_args().seeds
    totals = Counter()
    for family in (*curves.HEALTHY, *curves.BOUNDED, *curves.FADING, *curves.LEAKING):
        cells = []
        for length in LENGTHS:
            made = (family(np.random.default_rng(seed), length) for seed in range(seeds))
            labels = Counter(judge(measurement_of(live=curve)).label for curve in made)
            for label, count in labels.items():
                right = (label == "leak") == (family in curves.LEAKING)
                totals["inconclusive" if label == "inconclusive" else "right" if right else "wrong", length] += count
            cells.append(" ".join(f"{label[:4]} {count}" for label, count in labels.most_common()))
        print(f"{family.__name__:20}", *(f"{cell:36}" for cell in cells), flush=True)
    for length in LENGTHS:
        print(f"{length} steps:", ", ".join(f"{totals[k, length]} {k}" for k in ("right", "inconclusive", "wrong")))


if __name__ == "__main__":
    main()
