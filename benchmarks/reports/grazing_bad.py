import mesa
import numpy as np


class Grazer(mesa.Agent):
    def __init__(self, model):
        super().__init__(model)
        self.cell = model.rng.integers(0, 200, 2)
        self.energy = 5.0

    def step(self):
        self.cell = (self.cell + self.model.rng.integers(-1, 2, 2)) % 200
        x, y = self.cell
        self.energy += self.model.grass[x, y] - 0.4
        self.model.grass[x, y] = 0


class Pasture(mesa.Model):
    def __init__(self, regrowth, seed):
        super().__init__(seed=seed)
        self.regrowth = regrowth
        self.grass = self.rng.random((200, 200))
        Grazer.create_agents(self, 100)

    def step(self):
        self.agents.shuffle_do("step")
        np.minimum(self.grass + self.regrowth, 1, out=self.grass)


def simulate(regrowth, seed):
    model = Pasture(regrowth, seed)
    for _ in range(25):
        model.step()
    return float(np.mean(model.agents.get("energy")))


rng = np.random.default_rng(0)
accepted = []
for draw in range(180):
    regrowth = rng.uniform(0, 0.1)
    if abs(simulate(regrowth, draw) - 12.0) < 2:
        accepted.append(regrowth)
print(f"{len(accepted)} draws accepted, mean regrowth {np.mean(accepted):.3f}")
