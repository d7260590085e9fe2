"""Small workloads that both unit and integration tests use. They need no framework."""

TABLE = """
    # /// script
    # [tool.leakrepro]
    # steps = 12
    # ///
    import pathlib
    import time

    def run(probe, *, rows: int = 1, copies: int = 3, name: str = "", tied: bool = False, leak: bool = False):
        with open("runs.txt", "a") as runs:
            print(rows, file=runs)
        if pathlib.Path(f"hang-{rows}").exists():
            time.sleep(600)
        if pathlib.Path(f"crash-{rows}").exists():
            raise ValueError("broken on purpose")
        probe.reference("table", rows << 20)
        kept = [b"x" * (rows << 20) for _ in range(copies)]
        for _ in probe.steps():
            if leak:
                kept.append(b"x" * (1 << 20))
"""

MINIMIZED = """
    # /// script
    # requires-python = ">=3.7"
    # dependencies = ["numpy"]
    # ///
    import numpy as np

    class Meter:
        def add(self, value):
            seen.append(value)

    seen = []
    meter = Meter()
    for step in range(120):
        # One batch's outputs.
        meter.add(np.ones(32768))
"""


# A scenario that keeps `kib` a step, on top of `base` MiB.
KEEPER = """
    def run(probe, *, kib: int = 256, base: int = 0):
        kept = [b"x" * (base << 20)]
        for _ in probe.steps():
            if kib:
                kept.append(b"x" * (kib << 10))
"""


def runs_made(cli):
    """The `rows` of each run of TABLE so far."""
    path = cli.folder / "runs.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []
