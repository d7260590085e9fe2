import io
import time
import uuid

import numpy as np
from flask import Flask, g, jsonify, request
from sklearn.linear_model import LogisticRegression

app = Flask(__name__)
FEATURES = 64
truth = np.random.randn(FEATURES)
train = np.random.randn(2000, FEATURES)
model = LogisticRegression().fit(train, train @ truth > 0)
in_flight = {}


@app.before_request
def begin():
    g.request_id = uuid.uuid4().hex
    in_flight[g.request_id] = {"since": time.monotonic(), "body": request.get_data()}


@app.post("/score")
def score():
    rows = np.load(io.BytesIO(in_flight[g.request_id]["body"]))
    if not np.isfinite(rows).all():
        return jsonify(error="missing values"), 422
    positive = float(model.predict(rows).mean())
    entry = in_flight.pop(g.request_id)
    return jsonify(positive=positive, took=time.monotonic() - entry["since"])


def replay(count):
    client = app.test_client()
    rates, rejected = [], 0
    for i in range(1, count + 1):
        rows = np.random.randn(900, FEATURES)
        if i % 4 == 0:
            rows[np.random.randint(len(rows)), 3] = np.nan
        buffer = io.BytesIO()
        np.save(buffer, rows)
        with client.post("/score", data=buffer.getvalue()) as response:
            if response.status_code == 200:
                rates.append(response.json["positive"])
            else:
                rejected += 1
        if i % 200 == 0:
            print(f"{i} requests, {rejected} rejected, positive rate {np.mean(rates):.3f}")


if __name__ == "__main__":
    replay(1800)
