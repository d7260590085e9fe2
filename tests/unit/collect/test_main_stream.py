"""Which series of readings stands for the whole run."""

import numpy as np
import pytest

from leakrepro.collect import events
from leakrepro.collect.collector import Collector
from leakrepro.collect.recorder.recordings import TableAccess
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


def collect(loops):
    """Each loop is its name, its seconds of work, and how long the probe pauses it halfway."""
    collector, now = Collector(0, TableAccess(None, None)), 0.0
    for name, work, pause in loops:
        collector.take(events.LoopFound(1, now, name=name, where=name, depth=0, counted=True, runs_model=False))
        for step in range(20):
            now += work / 20
            if step == 10 and pause:
                now += pause
                collector.take(events.Paused(1, now, seconds=pause))
            collector.take(events.Step(1, now, {name: step, "time": 0}, None, {"live": MIB}, {}, {}))
    return collector.reporters[1]


@pytest.mark.parametrize(
    "loops",
    [
        [("train", 2, 0), ("summarise", 0.1, 0)],
        [("train", 2, 0), ("summarise", 0.1, 1)],
        [("train", 2, 0), ("summarise", 0.1, 60)],
        [("load", 1, 60), ("train", 2, 0)],
        [("load", 1, 0), ("train", 2, 60), ("summarise", 0.1, 0)],
    ],
)
def test_the_probes_own_pauses_do_not_change_which_loop_is_the_main_one(loops):
    assert main_stream(collect(loops)).name == "train"
