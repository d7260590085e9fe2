"""Build word counts for a search index from a long PDF report."""

import io
import random
from collections import Counter

import pdfplumber

PAGES = 190
WORDS = "revenue margin asset liability quarter growth segment forecast dividend audit risk capital".split()


def make_report(rng):
    kids = " ".join(f"{4 + 2 * i} 0 R" for i in range(PAGES))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {PAGES}/Kids[{kids}]/MediaBox[0 0 612 792]/Resources<</Font<</F1 3 0 R>>>>>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for i in range(PAGES):
        rows = " ".join(f"({' '.join(rng.choices(WORDS, k=9))}) Tj T*" for _ in range(30))
        body = f"BT /F1 10 Tf 14 TL 50 740 Td {rows} ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {5 + 2 * i} 0 R>>")
        objects.append(f"<</Length {len(body)}>>\nstream\n{body}\nendstream")
    text, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010d} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    text += f"xref\n0 {size}\n{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    return io.BytesIO(text.encode("ascii"))


def main():
    counts = Counter()
    with pdfplumber.open(make_report(random.Random(0))) as report:
        for page in report.pages:
            text = page.extract_text()
            counts.update(text.split())
            page.close()
            if page.page_number % 20 == 0:
                print(page.page_number, counts.most_common(2))


if __name__ == "__main__":
    main()
