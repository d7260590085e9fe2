"""A study keeps its trials."""


class Trial:
    def __init__(self, number):
        self.number, self.notes = number, {}

    def note(self, name, value):
        self.notes[name] = value  # inside


class Study:
    def __init__(self):
        self.trials = []

    def optimize(self, objective, count):
        for number in range(count):
            self.trials.append(Trial(number))
            objective(self.trials[-1])
