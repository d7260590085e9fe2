import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize


class Portfolio(Problem):
    def __init__(self, returns):
        super().__init__(n_var=returns.shape[1], n_obj=2, xl=0.0, xu=1.0)
        self.returns = returns

    def _evaluate(self, x, out, *args, **kwargs):
        weights = x / x.sum(axis=1, keepdims=True)
        daily = self.returns @ weights.T
        out["F"] = np.column_stack([-daily.mean(axis=0), daily.std(axis=0)])


rng = np.random.default_rng(0)
problem = Portfolio(rng.normal(0.0005, 0.01, size=(750, 80)))
result = minimize(
    problem,
    NSGA2(pop_size=100),
    ("n_gen", 200),
    seed=1,
    save_history=True,
)
print(len(result.F), "portfolios on the front")
print("lowest risk", result.F[:, 1].min())
