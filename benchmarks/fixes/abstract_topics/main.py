import json
import random
from collections import defaultdict

from lxml import etree
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

TOPICS = ["biology", "physics", "economics"]
COMMON = [f"word{i}" for i in range(400)]
random.seed(17)


def fetch_issue(number):
    articles = []
    for _ in range(120):
        topic = random.choice(TOPICS)
        text = " ".join(random.choices(COMMON + [f"{topic}{i}" for i in range(6)], k=260))
        refs = "".join(f"<ref year='{1990 + i}'>{random.getrandbits(24)}</ref>" for i in range(30))
        articles.append(f"<article topic='{topic}'><abstract>{text}</abstract><refs>{refs}</refs></article>")
    return f"<issue><journal>Letters {'ABCDEF'[number % 6]}</journal>{''.join(articles)}</issue>".encode()


def parse_issue(payload):
    root = etree.fromstring(payload)
    journal = root.xpath("journal/text()")[0]
    return journal, root.xpath("article/abstract/text()"), [a.get("topic") for a in root.iter("article")]


def main():
    vectorizer = HashingVectorizer(n_features=2**13, alternate_sign=False, norm=None)
    model = MultinomialNB()
    results = []
    for number in range(190):
        journal, abstracts, topics = parse_issue(fetch_issue(number))
        x = vectorizer.transform(abstracts)
        if number > 0:
            results.append({"issue": number, "journal": journal, "accuracy": round(model.score(x, topics), 4)})
            if number % 10 == 0:
                print("issue {issue} ({journal}): {accuracy}".format(**results[-1]))
        model.partial_fit(x, topics, classes=TOPICS)

    by_journal = defaultdict(list)
    for row in results:
        by_journal[row["journal"]].append(row["accuracy"])
    for journal, values in sorted(by_journal.items()):
        print(f"{journal}: {sum(values) / len(values):.4f} over {len(values)} issues")
    with open("results.json", "w") as f:
        json.dump(results, f)


if __name__ == "__main__":
    main()
