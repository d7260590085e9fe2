"""How well --explain breaks a peak down: peak.py [CASE...]"""

import json
import subprocess
import sys

from support import MIB, ROOT, leakrepro_json

MODELS = ROOT / "tests" / "programs" / "models"
TORCH = [sys.executable, MODELS / "torch_models.py"]
PROGRAMS = {
    **{name: [*TORCH, name] for name in ("mlp", "conv", "transformer", "embedding")},
    "evaluation": [*TORCH, "mlp", "--batch", "8", "--evaluate"],
    "jax": [sys.executable, MODELS / "jax_model.py"],
    "keras": [sys.executable, MODELS / "keras_model.py"],
    "numpy": [sys.executable, MODELS / "numpy_data.py"],
}
REPORTS = ("keras-embedding", "seq2seq-clones")


def watch(command, *options):
    return leakrepro_json("watch", "--memory-limit", "3GiB", *options, "--", *command)


def free_at_peak(record):
    """As read at the peak's own moment, and not at its most, which the breakdown gives."""
    return max(sample["details"].get("free", 0) for sample in record["peak_samples"])


def show_parts(name, record, reference):
    found = record["peak_breakdown"]
    parts, other = found["parts"], found["other"]
    rise = found["bytes"] - other.get("files", 0) - other.get("imports", 0)
    in_parts, unknown = found["bytes"] - parts["other"], other.get("unknown", 0)
    print(
        f"{name}: a rise of {rise / MIB:.0f} MiB, {in_parts / rise:.0%} in the six parts, {unknown / rise:.0%} unknown"
    )
    stacks = [stack for stack in record["allocations"] if stack["kind"] != "import" and stack["frames"]]
    recorded, free = sum(stack["peak_bytes"] for stack in stacks), free_at_peak(record)
    print(f"  with a stack: {recorded / rise:.0%}; free in malloc's heap at the peak: {free / rise:.0%}")
    print("  the rest:", ", ".join(f"{what} {size / MIB:.0f}" for what, size in other.items()))
    for part, size in reference.items():
        print(f"  {part}: {parts[part] / MIB:.2f} MiB against {size / MIB:.2f}")


def reference_of(name):
    """MemTracker's figures, or else the arithmetic size with Adam."""
    if name in ("mlp", "conv", "transformer"):
        return json.loads(subprocess.run([*PROGRAMS[name], "--reference"], capture_output=True, check=True).stdout)
    size = 4 * 1536 * (1536 + (name == "keras")) * 4
    return {"parameters": size, "optimizer": 2 * size} if name in ("jax", "keras") else {}


for name in sys.argv[1:] or [*PROGRAMS, *REPORTS]:
    if name in REPORTS:
        record = leakrepro_json("run", name, "--explain", "--memory-limit", "3GiB")
    else:
        record = watch(PROGRAMS[name], "--explain")
    show_parts(name, record, reference_of(name))
    sys.stdout.flush()
