import numpy as np
from prometheus_client import Counter, Histogram
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

rng = np.random.default_rng(0)
X, y = make_classification(2000, 20, random_state=0)
model = LogisticRegression().fit(X, y)

LATENCY = Histogram("scoring_seconds", "Time spent scoring", ["model", "route"])
DECISIONS = Counter("decisions", "Decisions made", ["outcome"])


def next_request():
    payment = rng.integers(10**11, 10**12)
    return {"route": f"/payments/{payment}/score", "features": rng.standard_normal((8, 20))}


def handle(request):
    with LATENCY.labels("logreg-v3", request["route"]).time():
        risk = model.predict_proba(request["features"])[:, 1].mean()
    outcome = "review" if risk > 0.7 else "accept"
    DECISIONS.labels(outcome).inc()
    return outcome


reviews = 0
for served in range(1, 20_001):
    reviews += handle(next_request()) == "review"
    if served % 4000 == 0:
        print(f"{served} requests, {reviews / served:.1%} sent to review")
