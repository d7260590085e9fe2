"""Compute per-sensor averages from a large XML export of a fitness tracker."""

import random
import statistics
import tempfile
from collections import Counter
from xml.etree import ElementTree

DAYS = 1900
SENSORS = ["pulse", "steps", "oxygen", "temperature"]


def write_export(handle, rng):
    rows = "".join(
        f'<sample kind="{rng.choice(SENSORS)}" minute="{minute}" value="{rng.uniform(30, 120):.2f}"/>'
        for minute in range(1440)
    )
    handle.write("<export>")
    for day in range(DAYS):
        handle.write(f'<day number="{day}">{rows}</day>')
    handle.write("</export>")
    handle.seek(0)


def read_days(handle):
    for _event, element in ElementTree.iterparse(handle):
        if element.tag == "day":
            yield [(sample.get("kind"), float(sample.get("value"))) for sample in element]


def main():
    sums, counts = Counter(), Counter()
    widest = 0.0
    with tempfile.TemporaryFile("w+") as handle:
        write_export(handle, random.Random(0))
        for readings in read_days(handle):
            for kind, value in readings:
                sums[kind] += value
                counts[kind] += 1
            widest = max(widest, statistics.pstdev(value for _, value in readings))
    for kind in SENSORS:
        print(f"{kind}: {sums[kind] / counts[kind]:.2f}")
    print(f"widest daily spread: {widest:.2f}")


if __name__ == "__main__":
    main()
