"""Count brand mentions in a feed of short posts."""

import random
from collections import Counter

import spacy
from spacy.matcher import PhraseMatcher

BRANDS = ["Acme Air", "Northwind", "Blue Kettle"]
OPENINGS = ["Loving my trip with", "Still waiting to hear from", "Has anyone tried"]


def fetch_page(rng, size=400):
    return [
        f"@user{rng.getrandbits(36)} {rng.choice(OPENINGS)} {rng.choice(BRANDS)} today? ref {rng.getrandbits(48):x}"
        for _ in range(size)
    ]


def count_page(nlp, matcher, posts):
    return Counter(doc[start:end].text for doc in nlp.pipe(posts) for _, start, end in matcher(doc))


def main():
    rng = random.Random(0)
    nlp = spacy.blank("en")
    matcher = PhraseMatcher(nlp.vocab, attr="LOWER")
    matcher.add("BRAND", [nlp.make_doc(brand) for brand in BRANDS])
    totals = Counter()
    for _ in range(300):
        totals += count_page(nlp, matcher, fetch_page(rng))
    print(totals.most_common())


if __name__ == "__main__":
    main()
