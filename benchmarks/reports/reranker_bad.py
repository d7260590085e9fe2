import joblib
import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

rng = np.random.default_rng(0)
catalogue = rng.normal(size=(12_000, 96)).astype(np.float32)


class LazyModel:
    def __init__(self, path):
        self.path, self.model, self.error = path, None, None

    def get(self):
        if self.model is None and self.error is None:
            try:
                self.model = joblib.load(self.path)
            except OSError as error:
                self.error = error
        if self.error is not None:
            raise self.error
        return self.model


ranker = LazyModel("optional_ranker.joblib")


def recommend(users):
    scores = cosine_similarity(users, catalogue)
    shortlist = np.argsort(-scores, axis=1)[:, :20].copy()
    try:
        return ranker.get().rerank(users, shortlist)
    except OSError:
        return shortlist


for request in range(700):
    items = recommend(rng.normal(size=(4, 96)).astype(np.float32))
    if request % 25 == 0:
        print(f"request {request}: first item {items[0, 0]}")
