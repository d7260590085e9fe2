# keeper = "InMemoryStorage._studies"
# remedies = ["file"]
# cases = ["memory", "database"]
# needs = ["optuna"]
import sys
import tempfile
from pathlib import Path

import optuna

import leakrepro


def objective(trial):
    report = str(trial.number % 10) * 2**17
    if "file" in sys.argv:
        path = Path(folder, f"{trial.number}.txt")
        path.write_text(report)
        report = str(path)
    trial.set_user_attr("report", report)
    leakrepro.step()
    return trial.suggest_float("x", 0, 1)


with tempfile.TemporaryDirectory() as folder:
    study = optuna.create_study(storage=f"sqlite:///{folder}/study.db" if "database" in sys.argv else None)
    study.optimize(objective, n_trials=100)
