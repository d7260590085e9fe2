"""A library adds an empty record for each trial, and the user's callback fills it."""

import os
import sys
import time

sys.path.append(os.path.abspath("site-packages"))
import tuning


def objective(trial):
    trial.note("rate", trial.number / 10)
    time.sleep(0.01)
    trial.note("weights", bytes(262144))  # here


study = tuning.Study()
study.optimize(objective, 300)
