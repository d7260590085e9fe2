import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

rng = np.random.default_rng(0)


class Scenario:
    def __init__(self, hours=8760):
        self.weather = rng.standard_normal((hours, 12))
        self.demand = self.weather @ rng.uniform(0, 1, 12) + rng.normal(0, 0.3, hours)
        self.controllers = pd.DataFrame({"object": [PeakShaver(self, 0.9), PeakShaver(self, 0.99)], "active": True})

    def run(self):
        forecast = Ridge().fit(self.weather, self.demand).predict(self.weather)
        active = self.controllers.loc[self.controllers["active"], "object"]
        return sum(controller.shed(forecast) for controller in active)


class PeakShaver:
    def __init__(self, scenario, quantile):
        self.scenario = scenario
        self.quantile = quantile

    def shed(self, forecast):
        limit = np.quantile(forecast, self.quantile)
        return float(np.clip(self.scenario.demand - limit, 0, None).sum())


total = 0.0
for year in range(1, 801):
    total += Scenario().run()
    if year % 200 == 0:
        print(f"{year} simulated years: mean energy shed {total / year:.1f}")
