"""Wait for a condition, so that no test depends on how fast the machine is."""

import time


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def longer_timeouts(first):
    """Timeouts to try in turn. A test takes the next one only if its program had not started when the time was up."""
    return [first, 4 * first, 16 * first]
