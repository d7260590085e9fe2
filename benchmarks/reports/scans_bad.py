"""Extract the pictures of scanned documents as RGB input for a classifier."""

import numpy as np
import pymupdf


def make_document(rng):
    pixels = rng.integers(0, 255, size=(600, 600, 4), dtype=np.uint8)
    picture = pymupdf.Pixmap(pymupdf.csCMYK, 600, 600, pixels.tobytes(), False)
    with pymupdf.open() as document:
        page = document.new_page()
        page.insert_image(page.rect, pixmap=picture)
        return document.tobytes()


def brightness(data):
    with pymupdf.open(stream=data) as document:
        picture = pymupdf.Pixmap(document, document[0].get_images()[0][0])
        rgb = pymupdf.Pixmap(pymupdf.csRGB, picture)
        return float(np.frombuffer(rgb.samples, dtype=np.uint8).mean())


def main():
    data = make_document(np.random.default_rng(0))
    total = 0.0
    for _ in range(300):
        total += brightness(data)
        pymupdf.TOOLS.store_shrink(100)
    print(f"mean brightness: {total / 300:.1f}")


if __name__ == "__main__":
    main()
