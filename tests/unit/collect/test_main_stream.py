"""Which series of readings stands for the whole run."""

import numpy as np

from leakrepro.collect.stream_choice import main_stream
from leakrepro.collect.streams import LoopInfo, Reporter, Stream
from leakrepro.units import MIB


def test_a_loop_that_was_seen_only_now_and_then_early_on_is_not_the_main_one():
    def stream(name, seconds):
        made = Stream(1, name, seconds[0], last_second=seconds[-1], readings=len(seconds))
        for second in seconds:
            made.curve.add(0, second, {"live": MIB}, {})
        return made

    streams = {"time": stream("time", np.arange(0.1, 6, 0.05)), "loop": stream("loop", [0.16, 0.29, 0.62, 1.54])}
    assert main_stream(Reporter(streams=streams, loops={"loop": LoopInfo()})).name == "time"
