"""A study keeps what each trial is given."""

import time

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.WARNING)


def objective(trial):
    weights = np.full((512, 512), trial.suggest_float("scale", 0, 1), np.float32)
    time.sleep(0.04)
    trial.set_user_attr("weights", weights)  # here
    return float(weights.mean())


study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
study.optimize(objective, n_trials=350)
