"""How near a sweep of a PyTorch script comes to a real run at 4 times its largest batch."""

import argparse
import sys

from support import MIB, leakrepro_json

from leakrepro.analysis import allocator

ALLOWED = 0.05
REAL_STEPS = 60  # more than the sweep runs, so that stopping its points too early would show
HEAPS = {"default": [], "fixed": ["--env", allocator.AS_TYPED]}


def meets(model, heap):
    """A miss is allowed only if the sweep said beforehand that its prediction may not hold."""
    options = [*HEAPS[heap], "--memory-limit", "3GiB"]
    command = ["--", sys.executable, "benchmarks/sweep_workloads/train.py", "--model", model, "--batch-size"]
    sweep = leakrepro_json("sweep", "batch=8,16,32", "--predict", "batch=128", *options, *command, "{batch}")
    print(f"{model}, {heap} heap, {sweep['record']['steps']} steps: {sweep['conclusion']}", flush=True)
    print("  points, MiB:", *(round(point["peak_bytes"] / MIB) for point in sweep["points"]))
    print(*(f"  warning: {warning}\n" for warning in sweep["warnings"]), end="")
    real = leakrepro_json("run", "--steps", REAL_STEPS, *options, *command, 128)["peak_bytes"]
    predicted = sweep["predictions"][0]["peak_bytes"]
    if predicted is None:
        print(f"  real {real / MIB:.0f} MiB; no prediction", flush=True)
        return True
    error = predicted / real - 1
    result = "met" if abs(error) <= ALLOWED else "missed, with a warning" if sweep["warnings"] else "MISSED"
    print(f"  real {real / MIB:.0f} MiB; error {error:+.1%} (target {ALLOWED:.0%}): {result}", flush=True)
    return result != "MISSED"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["convnet", "transformer"], default=["convnet", "transformer"])
    parser.add_argument("--heaps", nargs="+", choices=HEAPS, default=list(HEAPS))
    arguments = parser.parse_args()
    results = [meets(model, heap) for model in arguments.models for heap in arguments.heaps]
    sys.exit(not all(results))
