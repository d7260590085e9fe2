import io
from collections import Counter

import numpy as np
from flask import Flask, jsonify, request
from PIL import Image
from preprocess import describe, prepare
from sklearn.ensemble import RandomForestClassifier

KINDS = {"forest": (70, 120, 70), "sea": (70, 105, 140), "desert": (140, 125, 85)}
rng = np.random.default_rng(8)
app = Flask(__name__)


def fake_photo(kind):
    coarse = np.array(KINDS[kind]) + rng.normal(0, 18, 3) + rng.normal(0, 25, (12, 16, 3))
    return Image.fromarray(coarse.clip(0, 255).astype("uint8")).resize((480, 360), Image.Resampling.BILINEAR)


training_kinds = list(KINDS) * 30
classifier = RandomForestClassifier(300, random_state=8)
classifier.fit([describe(fake_photo(kind).resize((32, 32))) for kind in training_kinds], training_kinds)


@app.post("/classify")
def classify():
    stages = prepare(Image.open(io.BytesIO(request.get_data())))
    probabilities = classifier.predict_proba([describe(stages[-1])])[0]
    return jsonify(label=classifier.classes_[probabilities.argmax()], confidence=float(probabilities.max()))


def smoke_test(n=300):
    client = app.test_client()
    outcomes = Counter()
    for i in range(1, n + 1):
        kind = str(rng.choice(list(KINDS)))
        body = io.BytesIO()
        fake_photo(kind).save(body, "JPEG")
        reply = client.post("/classify", data=body.getvalue(), content_type="image/jpeg").get_json()
        outcomes["right" if reply["label"] == kind else "wrong"] += 1
        if i % 25 == 0:
            print(f"{i} requests, accuracy {outcomes['right'] / i:.3f}, last confidence {reply['confidence']:.2f}")


if __name__ == "__main__":
    smoke_test()
