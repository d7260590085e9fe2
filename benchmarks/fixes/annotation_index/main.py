import csv
import random
from collections import Counter

from lxml import etree

CLASSES = ["car", "bus", "bicycle", "person", "sign"]
random.seed(9)


def export(clip):
    boxes = "".join(
        f'<box frame="{i // 5}" w="{random.randint(4, 200)}" h="{random.randint(4, 200)}">'
        f"<label>{random.choice(CLASSES)}</label></box>"
        for i in range(2500)
    )
    weather = random.choice(["sun", "rain", "fog"])
    return f"<clip><meta><name>clip{clip:04d}</name><weather>{weather}</weather></meta>{boxes}</clip>".encode()


def summarise(payload):
    root = etree.fromstring(payload)
    areas = [int(box.get("w")) * int(box.get("h")) for box in root.iter("box")]
    counts = Counter(label.text for label in root.iter("label"))
    row = {
        "name": root.xpath("meta/name/text()")[0],
        "weather": root.xpath("meta/weather/text()")[0],
        "small": sum(area < 1024 for area in areas),
    }
    return row, counts


rows, totals = [], Counter()
for clip in range(180):
    row, counts = summarise(export(clip))
    rows.append(row)
    totals.update(counts)
    if clip % 40 == 0:
        print(f"{clip} clips, {sum(totals.values())} boxes")

with open("index.csv", "w", newline="") as f:
    writer = csv.DictWriter(f, ["name", "weather", "small"])
    writer.writeheader()
    writer.writerows(rows)
print("class weights:", {c: round(sum(totals.values()) / (len(CLASSES) * totals[c]), 4) for c in CLASSES})
