import logging
import tempfile
from pathlib import Path

import optuna
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

optuna.logging.set_verbosity(optuna.logging.WARNING)
x, y = make_classification(1000, 20, n_informative=8, random_state=0)


def trial_logger(folder, number):
    logger = logging.getLogger(f"sweep.trial{number}")
    logger.setLevel(logging.INFO)
    handler = logging.FileHandler(folder / f"trial_{number}.log")
    logger.addHandler(handler)
    return logger


def objective(trial, folder):
    log = trial_logger(folder, trial.number)
    depth = trial.suggest_int("max_depth", 2, 12)
    leaf = trial.suggest_int("min_samples_leaf", 1, 30)
    score = cross_val_score(DecisionTreeClassifier(max_depth=depth, min_samples_leaf=leaf), x, y, cv=3).mean()
    log.info("params %s accuracy %.4f", trial.params, score)
    for handler in log.handlers[:]:
        log.removeHandler(handler)
        handler.close()
    return score


with tempfile.TemporaryDirectory() as tmp:
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(lambda trial: objective(trial, Path(tmp)), n_trials=200)
print(study.best_params)
