import random
import tempfile

from lxml import etree
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier

random.seed(0)
WORDS = [f"term{i}" for i in range(3000)]


def write_dump(out, n):
    out.write(b"<articles>")
    for i in range(n):
        topic = i % 2
        text = " ".join(random.choices(WORDS[topic * 500 : 2500 + topic * 500], k=60))
        refs = "".join(f'<ref id="{i + j}"/>' for j in range(10))
        out.write(f'<article topic="{topic}"><abstract>{text}</abstract>{refs}</article>'.encode())
    out.write(b"</articles>")
    out.seek(0)


def batches(source, size=200):
    texts, topics = [], []
    for _, article in etree.iterparse(source, tag="article"):
        texts.append(article.findtext("abstract"))
        topics.append(int(article.get("topic")))
        if len(texts) == size:
            yield texts, topics
            texts, topics = [], []


vectorizer = HashingVectorizer(n_features=2**14)
classifier = SGDClassifier(random_state=0)
with tempfile.TemporaryFile() as dump:
    write_dump(dump, 70_000)
    for step, (texts, topics) in enumerate(batches(dump)):
        features = vectorizer.transform(texts)
        if step % 50 == 1:
            print(f"batch {step}: accuracy {classifier.score(features, topics):.3f}")
        classifier.partial_fit(features, topics, classes=[0, 1])
