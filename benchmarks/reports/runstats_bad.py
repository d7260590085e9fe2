import tempfile
from pathlib import Path

from loguru import logger
from sklearn.datasets import make_regression
from sklearn.ensemble import GradientBoostingRegressor

logger.remove()


def fit_store(store, folder):
    logger.add(folder / f"store_{store}.log", enqueue=True, filter=lambda record: record["extra"]["store"] == store)
    log = logger.bind(store=store)
    X, y = make_regression(n_samples=700, n_features=12, noise=10, random_state=store)
    log.info("fitting on {} weeks", 600)
    model = GradientBoostingRegressor(n_estimators=30, random_state=0).fit(X[:600], y[:600])
    score = model.score(X[600:], y[600:])
    log.info("held-out r2 {:.3f}", score)
    return score


with tempfile.TemporaryDirectory() as logs:
    for store in range(70):
        print(f"store {store}: r2 {fit_store(store, Path(logs)):.3f}")
    logger.complete()
