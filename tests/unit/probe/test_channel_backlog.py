"""The probe's channel while nobody reads it."""

import contextlib
import os

from leakrepro.probe.channel import Channel
from leakrepro.runner.processes.channel import open_channel
from tests.support.pipes import fill


def test_events_are_kept_until_a_stopped_supervisor_goes_on(cli):

    with open_channel() as supervisor, open(os.open(supervisor.path, os.O_RDWR | os.O_NONBLOCK), "r+b", 0) as pipe:
        fill(pipe)
        with contextlib.closing(Channel(str(supervisor.path), may_block=False)) as channel:
            channel.send("warning", message="long " * 2000)
            assert supervisor.receive() == []
            channel.send("warning", message="short")
        assert [event.message for event in supervisor.receive()] == ["long " * 2000, "short"]
