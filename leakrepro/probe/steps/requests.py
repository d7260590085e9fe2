"""Count a server's requests as its steps, and weigh what some of them leave behind."""

from __future__ import annotations

import itertools
from types import FrameType

from ..allocators.pymalloc import BYTES_PER_OBJECT, count_objects
from ..budget import IDLE_SECONDS, Pacer
from ..interpreter.collector import end_turn, take_turn
from ..interpreter.stacks import THREADING, own_stack, stack_of, with_awaiting
from ..interpreter.unpatched import _thread, time
from ..program import files
from ..session import Session
from .counter import TIME_SHARE, StepCounter
from .routes import Route, Routes
from .servers import Listener, ServerHooks, runs_a_server

WARM_UP_REQUESTS = 3  # The first requests to each route are not weighed.
FREE_WEIGHING_SECONDS = 0.1


class Requests(Listener):
    """Requests count as steps only if serving is the program's work. A training job may serve metrics on the side."""

    def __init__(self, session: Session, counter: StepCounter) -> None:
        self._session, self._counter = session, counter
        self._is_expected = False
        self.after_fork()
        ServerHooks(self, session.sampler.warn)

    def after_fork(self) -> None:
        self._routes: Routes | None = None  # This is None until the program is known to be a server.
        self._running: set[object] = set()
        self._served, self._reported = 0, -1
        self._pacer = Pacer(TIME_SHARE, FREE_WEIGHING_SECONDS)
        self._level: int | None = None  # This is the memory in use as the request that is being weighed began.
        self._weighed: Route | None = None  # This is that request's route, once it has ended.

    def expect(self) -> None:
        self._is_expected = True

    def begin(self, token: object) -> None:
        try:
            if not self._session.is_active or not (self._routes or self._is_serving_now()):
                return
            if self._running:
                self._level = None  # With two requests running, the memory cannot be put down to either.
            else:
                self._weigh()
            self._running.add(token)
        except Exception as error:
            self._session.fail(error)

    def end(self, token: object, method: object, path: object, pattern: object, handler: object) -> None:
        if token not in self._running or self._routes is None:
            return
        try:
            self._running.discard(token)
            route = self._weighed = self._routes.find(method, path, pattern, handler)
            route.requests += 1
            self._served += 1
        except Exception as error:
            self._session.fail(error)
        self._counter.tick("requests")

    def _weigh(self) -> None:
        """Measure from one request's start to the next one's, when its response and temporaries are gone."""
        now, before, route = time.perf_counter(), self._level, self._weighed
        is_due = self._pacer.due(now, 0)
        if (before is None and not is_due) or self._session.sampler.malloc.problem:
            return
        began = time.thread_time()
        level = self._session.sampler.malloc.read()["live"] + BYTES_PER_OBJECT * count_objects()
        if before is not None and route is not None and route.requests > WARM_UP_REQUESTS:
            route.add_weight(level - before)
        self._level, self._weighed = level if is_due else None, None
        self._pacer.charge(now, 0, 2 * (time.thread_time() - began))

    def _is_serving_now(self) -> bool:
        """Decide whether the program is a server. This runs in one of its threads, as a request begins."""
        if _thread.get_ident() == self._session.main_thread:
            is_serving = not self._counter.has_stepped or runs_a_server(with_awaiting(own_stack()))
        else:
            take_turn()
            try:
                is_serving = self._main_thread_serves()
            finally:
                end_turn()
        if is_serving:
            self._start_serving()
        return is_serving

    def _main_thread_serves(self) -> bool:
        frames = with_awaiting(stack_of(self._session.main_thread))
        return runs_a_server(frames) or (_only_waits(frames) and not self._counter.has_stepped)

    def _start_serving(self) -> None:
        self._routes = self._routes or Routes()
        self._session.note_serving()

    def poll(self) -> float:
        """Notice a server that has had no request yet, and report. This runs in the probe's thread."""
        if self._is_expected and not self._routes:
            frames = with_awaiting(stack_of(self._session.main_thread))
            if runs_a_server(frames) and not files.is_importing(frames):
                self._start_serving()
        self.report()
        return IDLE_SECONDS

    def report(self) -> None:
        if self._routes and self._served != self._reported:
            self._reported = self._served
            routes = [route.as_fields() for route in list(self._routes.known.values())]
            self._session.channel.send("served", routes=routes)


def _only_waits(frames: list[FrameType]) -> bool:
    """Whether the stack only waits for a thread or an event, straight from the user's code or after that ended."""
    if any(frame.f_code.co_name == "start" and frame.f_code.co_filename == THREADING for frame in frames):
        return False  # Thread.start waits only until the new thread is running.
    paths = (frame.f_code.co_filename for frame in reversed(frames))
    return set(itertools.takewhile(lambda path: not files.is_user_file(path), paths)) == {THREADING}
