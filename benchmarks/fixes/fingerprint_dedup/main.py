import random

import numpy as np
import ujson

BITS = 256


def pages(count, size, anchors):
    rng = random.Random(5)
    for page in range(count):
        hashes = [rng.getrandbits(BITS) for _ in range(size)]
        for slot in rng.sample(range(size), rng.randint(20, 200)):
            hashes[slot] = rng.choice(anchors) ^ (1 << rng.randrange(BITS))
        yield '{"page": %d, "simhash": [%s]}' % (page, ",".join(map(str, hashes)))


def distances(hashes, anchors):
    return np.array([min((h ^ a).bit_count() for a in anchors) for h in hashes])


def main():
    rng = random.Random(1)
    benchmark = [rng.getrandbits(BITS) for _ in range(16)]
    rates = []
    for text in pages(220, 12_000, benchmark):
        page = ujson.loads(text)
        nearest = distances(page["simhash"], benchmark)
        rates.append(float((nearest <= 3).mean()))
        if page["page"] % 15 == 0:
            print(f"page {page['page']}: contaminated {rates[-1]:.4%}, mean distance {nearest.mean():.2f}")
    np.save("contamination.npy", rates)
    print(f"overall contamination {np.mean(rates):.4%}")


if __name__ == "__main__":
    main()
