import os


def run(probe, *, kib: int = 1):
    ballast = b"x" * (int(os.environ.get("BALLAST_MIB", 1)) << 20)
    for _ in probe.steps():
        ballast[: kib << 10]
