import optuna
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import train_test_split

optuna.logging.set_verbosity(optuna.logging.WARNING)
X, y = make_classification(n_samples=4000, n_features=20, n_informative=8, flip_y=0.15, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)


def build(params):
    return ExtraTreesClassifier(n_estimators=15, random_state=0, **params).fit(X_train, y_train)


def objective(trial):
    params = {
        "max_features": trial.suggest_float("max_features", 0.1, 0.6),
        "min_samples_split": trial.suggest_int("min_samples_split", 2, 5),
    }
    model = build(params)
    accuracy = model.score(X_valid, y_valid)
    print(f"trial {trial.number}: accuracy {accuracy:.3f}")
    return accuracy


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=90)
best = build(study.best_params)
print("most useful feature:", best.feature_importances_.argmax())
