"""The one pause and the one budget of --explain. No process is started, and the clock is made up."""

import threading
import types

import pytest

from leakrepro.probe import scheduler
from leakrepro.probe.budget import Budget
from leakrepro.probe.scheduler import Scheduler, Task

(SAVED, SHARE), (RESERVE, PRESSING_SHARE) = Budget.USUAL, Budget.RESERVE


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


class Greedy(Task):
    """It wants every pause that the budget allows."""

    def __init__(self, clock, budget, seconds):
        self.clock, self.budget, self.seconds, self.pauses = clock, budget, seconds, []

    def note_step(self):
        return self.budget.has_room()

    def poll(self):
        return 1e9

    def wants_pause(self):
        return False

    def work(self, pause):
        self.pauses.append(pause.thread_time_at_start)
        self.clock.now += self.seconds
        return False


@pytest.fixture
def job(monkeypatch):
    clock, events = Clock(), []
    monkeypatch.setattr(scheduler, "time", types.SimpleNamespace(monotonic=clock, thread_time=clock))
    channel = types.SimpleNamespace(send=lambda name, **fields: events.append(fields["seconds"]))
    sampler, budget = types.SimpleNamespace(channel=channel, warn=events.append), Budget(clock)
    ours = Scheduler(sampler, budget, threading.get_ident())
    tasks = [Greedy(clock, budget, 0.2), Greedy(clock, budget, 0.05)]
    for task in tasks:
        ours.add(task)

    def run(seconds):
        """Steps of a second. Gives the pauses that were made."""
        before = len(events)
        for _ in range(seconds):
            clock.now += 1
            if ours.note_step():
                hold = ours.offer_hold()
                program = threading.Thread(target=hold.wait)
                program.start()
                while not hold.is_waiting:
                    program.join(0.0005)
                ours.poll()
                program.join()
        return events[before:]

    return types.SimpleNamespace(run=run, tasks=tasks, budget=budget, clock=clock)


def test_tasks_share_each_pause_and_together_keep_to_the_budget(job):
    pauses = job.run(600)
    assert job.tasks[0].pauses == job.tasks[1].pauses
    assert pauses == pytest.approx([0.25] * len(job.tasks[0].pauses))
    assert sum(pauses) == pytest.approx(SAVED + SHARE * job.clock.now, abs=0.3)


def test_the_reserve_is_spent_only_while_memory_grows_and_leaves_no_debt(job):
    job.run(100)
    job.budget.is_pressing, began = True, job.clock.now
    assert sum(job.run(400)) == pytest.approx(RESERVE + PRESSING_SHARE * (job.clock.now - began), abs=0.5)
    job.budget.is_pressing = False
    assert job.budget.has_room()


def test_idle_days_do_not_save_up_a_long_burst(job):
    job.clock.now += 1e6
    assert sum(job.run(20)) < SAVED + 1


def test_a_task_that_fails_is_dropped_and_the_other_goes_on(job):
    job.tasks[0].work, job.tasks[0].purpose = lambda pause: 1 / 0, "counting"
    warning, *pauses = job.run(3)
    assert warning == "--explain stopped counting: ZeroDivisionError('division by zero')."
    assert pauses == pytest.approx([0.05] * 3)


@pytest.mark.parametrize(("slowdown", "latest"), [(1, 2.7), (5, 2.25), (10, 1.5)])
def test_a_pause_ends_sooner_for_a_thread_that_gets_little_processor_time(monkeypatch, slowdown, latest):
    clock = Clock()
    times = types.SimpleNamespace(monotonic=clock, thread_time=lambda: clock() / slowdown)
    monkeypatch.setattr(scheduler, "time", times)
    pause = scheduler.Pause(thread=0, is_held=True)
    while not pause.is_ending():
        clock.now += 0.01
    assert clock.now == pytest.approx(latest, abs=0.02)
