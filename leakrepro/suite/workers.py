"""Carry what each of xdist's workers has measured to the process that reports.

It goes through a channel of its own, since xdist stops listening to its workers at Ctrl-C.
"""

import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

import pytest

SECONDS_TO_BEGIN, SECONDS_TO_SEARCH = 5, 30  # After Ctrl-C, a worker has this long for each.
_KEY = "leakrepro"
_SEARCHING, _CLOSED = "searching", "closed"


class Sender:
    """This is a worker's end."""

    def __init__(self, config: pytest.Config) -> None:
        self._channel = vars(config)["workerinput"].pop(_KEY)

    def announce_search(self) -> None:
        self._send(_SEARCHING)

    def send(self, outcome: object) -> None:
        self._send(json.dumps(outcome))

    def _send(self, text: str) -> None:
        with contextlib.suppress(OSError):  # The other end has stopped waiting.
            self._channel.send(text)


class Workers:
    def __init__(self) -> None:
        self._inboxes: dict[Any, list[str]] = {}  # by channel, which would close if it were dropped

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[_KEY] = node.gateway.newchannel()
        channel.setcallback(self._inboxes.setdefault(channel, []).append, endmarker=_CLOSED)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodeready(self, node: Any) -> None:
        node.workerinput.pop(_KEY, None)  # Other plugins expect plain values there.

    def outcomes(self) -> list[Any]:
        texts = (text for inbox in self._inboxes.values() for text in inbox)
        return [json.loads(text) for text in texts if text not in (_SEARCHING, _CLOSED)]

    def wait(self, say: Callable[[str], object]) -> list[str]:
        """Give the workers time to report after Ctrl-C. Return the problems."""
        inboxes = self._inboxes.values()

        def is_searching() -> bool:
            return [_SEARCHING] in inboxes

        if all(inboxes) and not is_searching():
            return []
        try:
            say("leakrepro: waiting for the workers' results. Ctrl-C again skips them.")
            _wait_while(lambda: not all(inboxes), SECONDS_TO_BEGIN)
            _wait_while(is_searching, SECONDS_TO_SEARCH)
        except KeyboardInterrupt:
            return ["The wait for the workers' results was interrupted."]
        if all(inboxes) and not is_searching():
            return []
        return ["A worker gave no result in time. Run without -n, or run a part of the suite to its end."]


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.02)
