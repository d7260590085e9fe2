"""Random search for a closed-form law that fits a set of plant measurements."""

import math
import random

import sympy

INPUTS = ["compressor_inlet_pressure", "condenser_outlet_temperature", "secondary_coolant_flow_rate"]


def measurements(rng, count=6):
    points = [[rng.uniform(-1, 1) for _ in INPUTS] for _ in range(count)]
    return [(p, math.sin(2 * p[0]) + math.tanh(p[2])) for p in points]


def propose(rng, terms=12):
    shapes = rng.choices(["sin", "cos", "tanh"], k=terms)
    return " + ".join(f"{rng.gauss(0, 0.3)} * {shape}({rng.choice(INPUTS)})" for shape in shapes)


def error_of(formula, data):
    function = sympy.lambdify(INPUTS, formula, modules="math", use_imps=False)
    return sum((function(*point) - target) ** 2 for point, target in data) / len(data)


def main():
    rng = random.Random(0)
    data = measurements(rng)
    best, best_error = None, math.inf
    for _ in range(65000):
        candidate = propose(rng)
        error = error_of(candidate, data)
        if error < best_error:
            best, best_error = candidate, error
    print(best, best_error)


if __name__ == "__main__":
    main()
