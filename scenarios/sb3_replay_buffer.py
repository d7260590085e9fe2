# /// script
# requires-python = ">=3.7"
# dependencies = ["stable-baselines3", "numpy", "torch"]
#
# [tool.leakrepro]
# title = "A replay buffer takes its memory only as it fills"
# source = "https://github.com/DLR-RM/stable-baselines3/issues/37"
# extra = "stable-baselines3"
# frameworks = ["stable-baselines3", "torch"]
# cause = "filling-buffer"
# signs = ["preallocated", "fills-mapping"]
# steps = 1200
# devices = ["cpu"]
# fidelity = "real-library"
# report = """A replay buffer that is too large for the machine is made without an error. Well into the training the
# machine starts to swap, and the run is lost."""
# mechanism = """The buffer's arrays come from np.zeros, and Linux gives a page memory only when it is first written. So
# resident memory rises with each transition until the buffer is full, which looks like a leak."""
# fix = """Choose a buffer_size that fits (--capacity 200). Stable-Baselines3 now warns if the buffer is larger than the
# free memory. The reporter proposed to write all of it at the start (--prefill), so that such a run fails at once."""
# caveats = """It drives the library's ReplayBuffer with random frames, without an agent or an environment. The buffer
# is small enough to fit, and is full after 500 steps. A run that ends earlier (--steps 300) is inconclusive, unless
# --explain is there to find the buffer and its size."""
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2020-05-29
# sizes = "Not known."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "A buffer of 8,000 transitions"
# expect = "plateau"
# note = "It stops when the buffer is full. Add --capacity 200 for one that fills during warm-up."
#
# [tool.leakrepro.variants.small]
# role = "fix"
# about = "A buffer of 200 transitions"
# knobs = { capacity = 200 }
# expect = "stable"
#
# [tool.leakrepro.variants.prefill]
# role = "control"
# about = "The large buffer, written at the start"
# knobs = { prefill = true }
# expect = "stable"
# ///
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

FRAMES = (4, 84, 84)
ACTIONS = 6
TRANSITIONS_A_STEP = 16
# Releases before 2.0 use Gym, and later ones Gymnasium.
spaces = buffers.spaces
TAKES_INFOS = "infos" in buffers.ReplayBuffer.add.__code__.co_varnames


def run(
    probe: Any,
    *,
    capacity: int = 8000,  # the buffer_size, in transitions [1..]
    prefill: bool = False,  # write the whole buffer before the first step
) -> None:
    rng = np.random.RandomState(probe.seed)
    buffer = buffers.ReplayBuffer(capacity, spaces.Box(0, 255, FRAMES, np.uint8), spaces.Discrete(ACTIONS), "cpu")
    if prefill:
        buffer.observations.fill(0)
        buffer.next_observations.fill(0)
    infos: Any = {"infos": [{}]} if TAKES_INFOS else {}
    frames = np.zeros((1, *FRAMES), np.uint8)
    for _ in probe.steps():
        for _ in range(TRANSITIONS_A_STEP):
            before, frames = frames, rng.randint(256, size=frames.shape, dtype=np.uint8)
            buffer.add(before, frames, rng.randint(ACTIONS, size=1), rng.rand(1), np.zeros(1), **infos)
        buffer.sample(32)
