"""Follow the printed advice on real models: plans.py remedies|fragmented|plans [CASE...]

`remedies` applies each remedy alone, and compares its estimate with the real saving. `fragmented` does that with malloc
as it is by default. `plans` lets each job be killed, applies the plan, and runs the job again under the same limit. A
case is a job's arguments, such as "gpt trainer 8", and then the limit in MiB that kills it, if it is to be killed.
"""

import re
import sys
import tempfile

from support import MIB, ROOT, leakrepro_json

JOBS = ROOT / "benchmarks" / "too_big"
# Resident memory then follows what is alive, so that the kernel can measure a saving.
STEADY = "MALLOC_MMAP_THRESHOLD_=65536"
ROOM = 3000  # MiB, for the runs that are not to be killed
REMEDIES = [
    "mlp plain 128", "conv plain 32", "encoder plain 24", "table plain 32", "wide plain 8", "gpt plain 4",
    "gpt trainer 1", "bert trainer 48", "llama trainer 12", "t5 trainer 8", "resnet lightning 32",
    "keras conv 32", "keras wide 16", "keras table 16", "flax conv 64", "flax wide 16",
    "encoder evaluate 24", "numpy table 200", "encoder plain 48 700", "llama trainer 24 750", "resnet lightning 64 600",
]  # fmt: skip
FRAGMENTED = ["mlp plain 64", "conv plain 32", "encoder plain 24"]
PLANS = [
    "mlp plain 256 700", "conv plain 128 700", "encoder plain 96 800", "table plain 32 700", "wide plain 8 1000",
    "gru plain 2048 600", "gpt plain 16 1100", "gpt trainer 32 1200", "bert trainer 96 1000", "llama trainer 48 900",
    "t5 trainer 32 1100", "wide trainer 2 1100", "resnet lightning 192 900", "encoder lightning 64 700",
    "keras conv 256 1000", "keras wide 16 1000", "keras table 16 1300", "keras lstm 1024 1000",
    "flax conv 256 1000", "flax wide 16 1100", "encoder evaluate 96 800", "llama evaluate 64 900",
]  # fmt: skip


def watch(job, limit, *options, advice=""):
    first, *others = job.split()
    script, arguments = (
        (f"{first}_job.py", others) if first in ("keras", "flax", "numpy") else ("torch_job.py", job.split())
    )
    for variable in [f"ADVICE={advice}", "USE_TF=0", *re.findall(r"variable (\w+=\d+)", advice)]:
        options = *options, "--env", variable
    with tempfile.TemporaryDirectory() as folder:
        command = sys.executable, JOBS / script, *arguments
        return leakrepro_json("watch", "--memory-limit", f"{limit}MiB", *options, "--", *command, cwd=folder)


def held(record):
    """The most that the job held of what a limit counts. The kernel's peak also has the mapped files."""
    columns = record["timeline"]["layers"]
    files = max(whole - own for whole, own in zip(columns["tree_resident"], columns["tree"], strict=True))
    return record["peak_bytes"] - files


def try_remedies(case, options=("--env", STEADY)):
    job, limit = re.fullmatch(r"(.*? \d+)(?: (\d+))?", case).groups()
    advised = watch(job, limit or ROOM, "--explain", *options)
    before = watch(job, ROOM, *options) if options else advised  # A heap that fragments differs from run to run.
    for remedy in advised["peak_breakdown"]["remedies"]:
        after = watch(job, ROOM, *options, advice=remedy["advice"])
        saved = held(before) - held(after)
        result = f"saved {saved / MIB:.0f}, off by {remedy['bytes'] / saved - 1:+.0%}"
        result = result if after["outcome"] == "completed" else "FAILED"
        about = "at least" if advised["peak_breakdown"]["basis"] == "partial" else "estimate"
        print(f"{case}: {remedy['name']}: {about} {remedy['bytes'] / MIB:.0f} MiB, {result}", flush=True)


def try_plan(case):
    job, limit = case.rsplit(maxsplit=1)
    killed = watch(job, limit, "--explain")
    plan = (killed["peak_breakdown"] or {}).get("plan")
    if not plan or not plan["changes"]:
        print(f"{case}: {killed['outcome']}, {killed['verdict']['label']}, no changes: {plan}", flush=True)
        return
    after = watch(job, limit, advice=" ".join(change["advice"] for change in plan["changes"]))
    changes = ", ".join(f"{change['name']} {change['choice'] or ''}".strip() for change in plan["changes"])
    result = "ran" if after["outcome"] == "completed" else "FAILED"
    figures = f"predicted at most {plan['planned_bytes'] / MIB:.0f} MiB, {result} in {held(after) / MIB:.0f}"
    print(f"{case}: {killed['peak_breakdown']['basis']}; {changes}; {figures}", flush=True)


work, cases = {
    "remedies": (try_remedies, REMEDIES),
    "fragmented": (lambda case: try_remedies(case, options=()), FRAGMENTED),
    "plans": (try_plan, PLANS),
}[sys.argv[1]]
for case in sys.argv[2:] or cases:
    work(case)
