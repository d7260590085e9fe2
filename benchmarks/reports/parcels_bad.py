"""Assign delivery points to the districts that contain them, region after region."""

import numpy as np
import shapely
from shapely.prepared import prep

COLUMNS, ROWS, CORNERS = 40, 30, 2500


def outline(rng, x, y):
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    radii = 0.45 + 0.03 * np.sin(rng.integers(3, 12) * angles) + rng.normal(0, 0.001, CORNERS)
    return shapely.Polygon(np.c_[x + radii * np.cos(angles), y + radii * np.sin(angles)])


def main():
    rng = np.random.default_rng(0)
    shapes = [outline(rng, x, y) for x in range(COLUMNS) for y in range(ROWS)]
    index = shapely.STRtree(shapes)
    districts = [prep(shape) for shape in shapes]
    deliveries = np.zeros(len(shapes), int)
    for east in np.linspace(-0.5, COLUMNS - 0.5, 800_000):
        point = shapely.Point(east, rng.uniform(-0.5, ROWS - 0.5))
        for number in index.query(point):
            deliveries[number] += districts[number].contains(point)
    print("busiest district:", deliveries.argmax())


if __name__ == "__main__":
    main()
