"""Count the colour patches of a production line that differ from the reference colour."""

import cv2
import numpy as np

SHEETS = 2800
GRID = 32
SIDE = 8


def patches(sheet):
    for row in range(0, GRID * SIDE, SIDE):
        for col in range(0, GRID * SIDE, SIDE):
            yield sheet[row : row + SIDE, col : col + SIDE]


def excess(patch, reference):
    residual = cv2.subtract(patch, reference)
    return max(cv2.mean(residual))


def main():
    rng = np.random.default_rng(0)
    reference = np.array([120.0, 118.0, 125.0])
    rejected = 0
    for number in range(SHEETS):
        sheet = rng.integers(100, 150, size=(GRID * SIDE, GRID * SIDE, 3), dtype=np.uint8)
        rejected += sum(excess(patch, reference) > 13 for patch in patches(sheet))
        if number % 200 == 0:
            print(f"sheet {number}: {rejected} patches rejected")


if __name__ == "__main__":
    main()
