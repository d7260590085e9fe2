"""The supervisor's size, the record's size and the verdict's time, when `watch` sees a million steps."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from support import LEAKREPRO, MIB, ROOT

from leakrepro.experiments.judging import judge
from leakrepro.record.storage import load_record

MILLION = f"""
import sys, time
sys.path.append({str(ROOT)!r})
import leakrepro
for step in range(1_000_000):
    spike = b"x" * (300 << 20) if step == 654_321 else None
    until = time.perf_counter() + 2e-5
    while time.perf_counter() < until:
        pass
    leakrepro.step()
"""


def million_steps(folder):
    (folder / "million.py").write_text(MILLION)
    path = folder / "million.json"
    command = [*LEAKREPRO, "watch", "--out", path, "--", sys.executable, folder / "million.py"]
    peak = 0
    with psutil.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as supervisor:
        while supervisor.poll() is None:
            status = Path(f"/proc/{supervisor.pid}/status").read_text()
            peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
            time.sleep(0.01)
    record = load_record(path)
    began = time.perf_counter()
    label = judge(record).label
    seconds = time.perf_counter() - began
    highest = max(record.timeline.readings("tree", highs=True)[1])
    print(
        f"{record.steps:,} steps: supervisor {peak / 1024:.0f} MiB, record {path.stat().st_size / MIB:.2f} MiB, "
        f"verdict ({label}) in {seconds:.2f} s; a 300 MiB spike left a peak of {record.peak_bytes / MIB:.0f} MiB "
        f"({highest / MIB:.0f} MiB on the timeline)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        million_steps(Path(scratch))
