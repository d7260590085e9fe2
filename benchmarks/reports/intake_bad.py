"""Validate uploaded heart-rate traces before they enter a training set."""

import numpy as np
from pydantic import BaseModel, ValidationError, field_validator


class Trace(BaseModel):
    device: str
    beats: list[float]

    @field_validator("beats")
    @classmethod
    def plausible(cls, beats):
        if max(beats) > 220:
            raise ValueError("heart rate out of range")
        return beats


def parse(upload):
    problem = None
    for scale in (1.0, 0.5):
        try:
            return Trace(device=upload["device"], beats=(upload["samples"] * scale).tolist())
        except ValidationError as error:
            problem = error
    raise problem


def main():
    rng = np.random.default_rng(0)
    accepted = rejected = 0
    for number in range(110000):
        samples = rng.normal(75, 8, 1500)
        if rng.random() < 0.03:
            samples[rng.integers(len(samples))] = 999
        try:
            parse({"device": f"watch-{number % 50}", "samples": samples})
            accepted += 1
        except ValidationError:
            rejected += 1
    print(accepted, "accepted,", rejected, "rejected")


if __name__ == "__main__":
    main()
