# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "scikit-learn"]
#
# [tool.leakrepro]
# title = "LinearSVR loses C++ buffers in each fit"
# source = "https://github.com/scikit-learn/scikit-learn/pull/34256"
# extra = "scikit-learn"
# frameworks = ["scikit-learn"]
# cause = "native-memory"
# signs = ["sklearn/svm/_base.py"]
# steps = 300
# devices = ["cpu"]
# fidelity = "real-library"
# report = "Fitting LinearSVR 10,000 times takes the process from 245 MB to 475 MB, in scikit-learn 1.9.0 and earlier."
# mechanism = """liblinear's training function allocates arrays with an entry for each example, and frees them only in
# its branch for classifiers. No Python object holds them."""
# fix = """Upgrade to 1.9.1. Or fit the same loss with SGDRegressor (--model sgd), which does not use liblinear."""
# caveats = "The loop and its sizes are the report's. SGDRegressor is this scenario's way round, and not the report's."
#
# [tool.leakrepro.reported]
# versions = { scikit-learn = "1.9.0" }
# python = ">=3.11"
# date = 2026-06-11
# sizes = "1,000 examples of 10 features, and 10 iterations a fit."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "LinearSVR, fitted again and again"
# expect = "stable"
# expect-reported = "leak"
# note = "To see the leak, add --as-reported."
#
# [tool.leakrepro.variants.classifier]
# role = "control"
# about = "LinearSVC, which frees them"
# knobs = { model = "svc" }
# expect = "stable"
#
# [tool.leakrepro.variants.sgd]
# role = "fix"
# about = "SGDRegressor in its place"
# knobs = { model = "sgd" }
# expect = "stable"
# ///
from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDRegressor
from sklearn.svm import LinearSVC, LinearSVR

if TYPE_CHECKING:
    from typing import Literal


def run(
    probe: Any,
    *,
    model: Literal["svr", "svc", "sgd"] = "svr",  # LinearSVR, LinearSVC or SGDRegressor
    examples: int = 1000,  # rows to fit [20..]
) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    features = np.random.RandomState(probe.seed).normal(size=(examples, 10))
    target = features.sum(axis=1)
    for _ in probe.steps():
        if model == "svr":
            LinearSVR(max_iter=10).fit(features, target)
        elif model == "svc":
            LinearSVC(max_iter=10).fit(features, target > 0)
        else:
            SGDRegressor(loss="epsilon_insensitive", epsilon=0, max_iter=10).fit(features, target)
