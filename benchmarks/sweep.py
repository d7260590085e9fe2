"""Whether `sweep --budget` names a size that runs and is near the largest that does, and whether it predicts well.

Each model is swept once. Independent runs under the budget then repeat the size that was named, and find the true
largest. One more run tests the prediction at 4 times the largest swept size.
"""

import argparse
import math
import sys
import time
from typing import NamedTuple

from support import MIB, ROOT, leakrepro_json

from leakrepro.analysis import allocator

ALLOWED = 0.1
PRECISION = 0.03  # of the true largest size
GUARD = "4GiB"
HEAPS = {"default": [], "fixed": ["--env", allocator.AS_TYPED]}


class Model(NamedTuple):
    program: str  # a script in sweep_workloads, or a scenario
    knob: str
    values: tuple[int, ...]
    budget_mib: int

    @property
    def is_script(self):
        return self.program.endswith(".py")

    def command(self, value):
        return ["--", sys.executable, ROOT / "benchmarks/sweep_workloads" / self.program, value]


MODELS = {
    "trainer": Model("language_model.py", "batch", (2, 4, 8), 768),
    "convnet": Model("convnet.py", "batch", (8, 16, 32), 512),
    "flax": Model("flax_model.py", "batch", (16, 32, 64), 640),
    "keras": Model("keras_model.py", "batch", (8, 16, 32), 896),
    "keras-embedding": Model("keras-embedding", "dim", (5, 10, 20), 1024),
    "seq2seq-clones": Model("seq2seq-clones", "max-length", (25, 50, 100), 340),
}


def run(model, value, limit, options):
    """Run it to its end, as its user would."""
    if model.is_script:
        return leakrepro_json("watch", "--memory-limit", limit, *options, *model.command(value))
    return leakrepro_json("run", model.program, f"--{model.knob}", value, "--memory-limit", limit, *options)


def true_largest(runs, known):
    """Step up from a size that runs until one does not, and then bisect."""
    good, bad = known, math.ceil(1.06 * known)
    while runs(bad):
        good, bad = bad, math.ceil(1.06 * bad)
    while bad - good > max(1, PRECISION * good):
        middle = (good + bad) // 2
        good, bad = (middle, bad) if runs(middle) else (good, middle)
    return good


def check_budget(model, budget, options, repeats):
    def runs_once(value):
        return run(model, value, f"{model.budget_mib}MiB", options)["outcome"] == "completed"

    def runs(value):
        """A size that runs only now and then is of no use."""
        return all(runs_once(value) for _ in range(repeats))

    trials = (trial["point"] for trial in budget["trials"])
    print("  trials, MiB:", *(f"{point['knobs'][model.knob]}:{point['held_bytes'] / MIB:.0f}" for point in trials))
    if budget["status"] != "fits":
        print(f"  no size was said to fit: MISSED. {budget['refusal']}")
        return False
    named = budget["largest"][model.knob]
    ran = sum(runs_once(named) for _ in range(repeats))
    largest = true_largest(runs, named)
    is_met = ran == repeats and named >= (1 - ALLOWED) * largest
    print(
        f"  named {named} after {len(budget['trials'])} trials, and it ran {ran} of {repeats} times; "
        f"the largest that always ran is {largest} ({named / largest - 1:+.1%}): {'met' if is_met else 'MISSED'}",
        flush=True,
    )
    return is_met


def check_prediction(model, prediction, options):
    real = run(model, prediction["knobs"][model.knob], GUARD, options)["peak_bytes"]
    if prediction["refusal"]:
        print(f"  real {real / MIB:.0f} MiB; refused: {prediction['refusal']}", flush=True)
        return True
    error = prediction["peak_bytes"] / real - 1
    print(
        f"  real {real / MIB:.0f} MiB; predicted {prediction['peak_bytes'] / MIB:.0f} ({error:+.1%}): "
        f"{'met' if abs(error) <= ALLOWED else 'MISSED'}",
        flush=True,
    )
    return abs(error) <= ALLOWED


def meets(name, heap, arguments):
    model, options, began = MODELS[name], HEAPS[heap], time.monotonic()
    values = [value * arguments.scale for value in model.values]
    words = [f"{model.knob}={','.join(map(str, values))}", "--predict", f"{model.knob}={4 * max(values)}"]
    words += ["--memory-limit", GUARD, *options]
    words += [] if arguments.only_predict else ["--budget", f"{model.budget_mib}MiB"]
    words = [*words, *model.command(f"{{{model.knob}}}")] if model.is_script else [model.program, *words]
    sweep = leakrepro_json("sweep", *words)
    print(f"{name}, {heap} heap, {time.monotonic() - began:.0f} s: {sweep['conclusion']}", flush=True)
    is_met = check_prediction(model, sweep["predictions"][0], options)
    return is_met & (arguments.only_predict or check_budget(model, sweep["budget"], options, arguments.repeat))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--heaps", nargs="+", choices=HEAPS, default=["default"])
    parser.add_argument("--repeat", type=int, default=3, help="independent runs that a size has to complete")
    parser.add_argument("--scale", type=int, default=1, help="multiply the swept values by this")
    parser.add_argument("--only-predict", action="store_true", help="leave out the budget")
    arguments = parser.parse_args()
    results = [meets(name, heap, arguments) for name in arguments.models for heap in arguments.heaps]
    sys.exit(not all(results))
