from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

METRICS = [roc_auc_score, average_precision_score, brier_score_loss, log_loss]


class Evaluation:
    def __init__(self, name):
        self.name = name
        self.pool = ThreadPoolExecutor(max_workers=2)
        self.scores = {}

    def run(self, truth, predicted):
        jobs = {metric.__name__: self.pool.submit(metric, truth, predicted) for metric in METRICS}
        self.scores = {name: job.result() for name, job in jobs.items()}
        return self


X, y = make_classification(24_000, 30, n_informative=10, random_state=0)
model = LogisticRegression().fit(X[:4000], y[:4000])
rng = np.random.default_rng(0)

evaluations = []
for cohort in range(200):
    rows = rng.integers(4000, len(X), 25_000)
    noisy = X[rows] + rng.normal(0, cohort / 200, (len(rows), 30))
    evaluations.append(Evaluation(f"cohort-{cohort}").run(y[rows], model.predict_proba(noisy)[:, 1]))

worst = min(evaluations, key=lambda e: e.scores["roc_auc_score"])
print(worst.name, worst.scores)
