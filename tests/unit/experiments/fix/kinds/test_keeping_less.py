"""The kinds that keep only as much as is read."""

import pytest

from leakrepro.experiments.fix.kinds import (
    keep_best,
    keep_chosen,
    keep_last,
    reduce_first,
    remove_finished,
    running_total,
)
from tests.support.fixing import SCRIPT, added_by, case_of

PROGRAM = """
import heapq
import numpy as np
WINDOW = 7
kept = {start}
for step in range(40):
    x = np.sin(np.arange(12.0).reshape(3, 4) * step)
    {store}  # leaks
    {inside}
{after}
"""


def program(inside="pass", after="", store="kept.append(x)", start="[]"):
    text = PROGRAM.format(start=start, store=store, inside=inside, after=after)
    return case_of(text, cause="retained-arrays", holder="kept")


def printed(content, capsys):
    exec(content, {})
    return capsys.readouterr().out


def check(kind, case, added, capsys):
    """The one change adds those lines, and the program prints what it did."""
    assert added_by(kind.changes, case) == [added]
    (change,) = kind.changes(case)
    assert printed(change.files[SCRIPT], capsys) == printed(case.sources[SCRIPT].content, capsys) != ""


@pytest.mark.parametrize(
    ("inside", "added"),
    [
        ("print(kept[-1])", "del kept[:-1]"),
        ("print(np.mean(kept[-WINDOW:]), kept[-1])", "del kept[:-WINDOW]"),
        ("if len(kept) > 3: print(kept[-2])", "del kept[:-4]"),
        ("if len(kept) >= WINDOW: print(kept[-WINDOW:-1])", "del kept[:-WINDOW]"),
        ("print(kept[-WINDOW:], kept[-9:])", "del kept[: -max(WINDOW, 9)]"),
        ("print(kept[-1], kept[0])", "del kept[1:-1]"),
        ("print(kept[:WINDOW])", "del kept[WINDOW:]"),
        ("print(len(kept), kept[:2], kept[-1])", "if len(kept) > 2 + 1:\nkept[-2] = None"),
        ("print(len(kept), kept[-3:])", "if len(kept) > 3:\nkept[-4] = None"),
    ],
)
def test_only_the_newest_entries_stay(inside, added, capsys):
    check(keep_last, program(inside), added, capsys)


@pytest.mark.parametrize(
    ("inside", "after"),
    [
        ("print(kept[-1])", "if DEBUG: print(kept)"),
        ("print(kept[-1], kept[step])", ""),
        ("print(kept[-1])", "torch.save({'rows': kept}, path)"),
        ("print(kept[:-1])", ""),
        ("print(kept[-step:])", ""),
        ("print(kept[-3:9])", ""),
        ("print(kept[-1::-1])", ""),
        ("print(kept[-1])", "kept.sort()"),
        ("print(kept[-2:])", "for one in list(kept): print(one)"),
        ("print(kept[-2:])", "kept.pop()"),
    ],
)
def test_older_entries_stay_if_they_may_be_read(inside, after):
    assert not list(keep_last.changes(program(inside, after)))


def test_a_list_may_begin_with_a_first_state(capsys):
    case = program(after="print(kept[-1].sum())", store="kept.append(kept[-1] + x)", start="[np.ones((3, 4))]")
    check(keep_last, case, "del kept[:-1]", capsys)
    assert not list(reduce_first.changes(program(after="print(kept[0].sum())", start="[np.ones((3, 4))]")))


def test_a_window_that_an_object_was_given():
    case = case_of(
        """
        class Stack:
            def __init__(self, size):
                self.size, self.frames = size, []

            def push(self, frame):
                self.frames.append(frame)  # leaks

            def state(self):
                return np.stack(self.frames[-self.size :])
        """,
        cause="retained-arrays",
        holder="stack.frames",
    )
    assert added_by(keep_last.changes, case) == ["del self.frames[: -self.size]"]


def test_a_dict_by_step_forgets_old_steps(capsys):
    case = program("if step: print(kept[step] - kept[step - 1])", store="kept[step] = x", start="{}")
    check(keep_last, case, "kept.pop(step - 2, None)", capsys)


def test_an_epochs_list_is_emptied_for_the_next():
    text = """
        kept = []
        for epoch in range(9):
            loader = load(epoch)
            for x in loader:
                kept.append(x)  # leaks
            print(kept[-len(loader) :])
        """
    assert added_by(keep_last.changes, case_of(text, cause="retained-arrays", holder="kept")) == ["kept.clear()"]


@pytest.mark.parametrize(
    ("after", "added"),
    [
        ("print(max(kept, key=lambda e: e[0]))", "[max(kept, key=lambda e: e[0])]"),
        (
            "print(sorted(kept, key=lambda e: e[0], reverse=True)[:3])",
            "sorted(kept, key=lambda e: e[0], reverse=True)[:3]",
        ),
        ("kept.sort(key=lambda e: e[0])\nprint(kept[-1])", "sorted(kept, key=lambda e: e[0])[-1:]"),
        ("print(heapq.nlargest(WINDOW, kept, key=lambda e: e[0]))", "heapq.nlargest(WINDOW, kept, key=lambda e: e[0])"),
    ],
)
def test_only_the_best_stay_even_among_ties(after, added, capsys):
    check(keep_best, program(after=after, store="kept.append((step % 5, x))"), f"kept[:] = {added}", capsys)


@pytest.mark.parametrize(
    "after",
    ["print(max(kept), min(kept))", "print(max(kept), len(kept))", "max(kept, key=lambda e: e @ x)", "sorted(kept)[3]"],
)
def test_the_others_stay_if_they_may_matter(after):
    assert not list(keep_best.changes(program(after=after)))


@pytest.mark.parametrize(
    ("start", "store", "after"),
    [
        ("[]", "kept.append({'n': step % 5, 'x': x})", "print(max(kept, key=lambda e: e['n'])['x'], kept[2]['n'])"),
        ("[]", "kept.append((step % 5, x))", "_, x = min(kept, key=lambda e: e[0])\nprint(x, [n for n, _ in kept])"),
        ("[]; ns = []", "kept.append(x)\n    ns.append(step % 5)", "print(kept[int(np.argmax(ns))], len(kept))"),
        ("{}; ns = {}", "ns[step] = step % 5\n    kept[step] = x", "print(kept[max(ns, key=ns.get)])"),
        ("{}\nbest = None", "kept[step] = x\n    if step % 9 == 2:\n        best = step", "print(kept[best])"),
    ],
)
def test_only_the_best_entry_keeps_its_large_part(start, store, after, capsys):
    case = program(after=after, store=store, start=start)
    (change,) = keep_chosen.changes(case)
    assert printed(change.files[SCRIPT], capsys) == printed(case.sources[SCRIPT].content, capsys)
    variables = {}
    exec(change.files[SCRIPT], variables)
    assert repr(variables["kept"]).count("array") <= 2


@pytest.mark.parametrize(
    ("start", "store", "after"),
    [
        ("[]", "kept.append({'n': step, 'x': x})", "print(max(kept, key=lambda e: e['n'])['x'], kept[2]['x'])"),
        ("[]; ns = []", "kept.append(x)\n    ns.append(step)", "ns.reverse()\nprint(kept[np.argmax(ns)])"),
        ("[]; ns = []", "kept.append(x)\n    ns.append(step)", "print(kept[np.argmax(ns)], kept[np.argmin(ns)])"),
        ("{}\nbest = None", "kept[step] = x\n    best = step - 3", "print(kept[best])"),
    ],
)
def test_the_large_parts_stay_if_another_entrys_may_be_read(start, store, after):
    assert not list(keep_chosen.changes(program(after=after, store=store, start=start)))


def test_an_array_that_is_joined_onto_itself_keeps_its_last_rows(capsys):
    case = program("print(kept[-5:])", store="kept = np.vstack([kept, x])", start="np.zeros((0, 4))")
    check(keep_last, case, "kept = np.vstack([kept, x])[-5:]", capsys)


@pytest.mark.parametrize(
    ("store", "after", "added"),
    [
        ("x", "print([one.mean() for one in kept])", "kept.append(x.mean())\nprint([one for one in kept])"),
        (
            "x",
            "print([np.abs(one).max() for one in kept])",
            "kept.append(np.abs(x).max())\nprint([one for one in kept])",
        ),
        ("(step, x + 1)", "print(f'{kept[3][1].sum()}')", "kept.append((step, (x + 1).sum()))\nprint(f'{kept[3][1]}')"),
        ("x", "print(kept[2].min(), kept[3].max())", "kept.append((x.min(), x.max()))\nprint(kept[2][0], kept[3][1])"),
        ("x", "print((kept[2] * WINDOW).sum())", "kept.append((x * WINDOW).sum())\nprint(kept[2])"),
        ("x", "print(np.concatenate(kept).argmax(1))", "kept.append(x.argmax(1))\nprint(np.concatenate(kept))"),
        ("x", "a = np.concatenate(kept)\nprint(a.max(axis=1), len(a))", "kept.append(x.max(axis=1))\nprint(a, len(a))"),
    ],
)
def test_an_entry_is_reduced_before_it_is_stored(store, after, added, capsys):
    check(reduce_first, program(after=after, store=f"kept.append({store})"), added, capsys)


@pytest.mark.parametrize(
    "after",
    [
        "print([one.mean() for one in kept], kept[0])",
        "print([(one - x).mean() for one in kept])",
        "print(np.concatenate(kept).mean(0))",
        "print(np.concatenate(kept).mean())",
        "print(np.concatenate(kept, axis=1).max(1))",
        "print([one.mean() for one in kept], kept[0].shape)",
        "print([(one - one.mean()).max() for one in kept])",
    ],
)
def test_an_entry_stays_whole_if_any_read_needs_more(after):
    assert not list(reduce_first.changes(program(after=after)))


@pytest.mark.parametrize(
    ("read", "now"),
    [
        ("sum(kept) / len(kept)", "kept_sum / kept_count"),
        ("np.mean(kept, axis=0).round(9)", "(kept_sum / kept_count).round(9)"),
        ("np.stack(kept).sum(0)", "kept_sum"),
    ],
)
def test_a_list_that_is_only_added_up_becomes_a_total(read, now, capsys):
    added = f"kept_sum, kept_count = 0, 0\nkept_sum = kept_sum + x\nkept_count += 1\nprint({now})"
    check(running_total, program(after=f"print({read})"), added, capsys)


@pytest.mark.parametrize("after", ["print(np.mean(kept, axis=0), np.std(kept, axis=0))", "np.mean(kept, axis=1)"])
def test_a_list_that_is_read_otherwise_is_no_total(after):
    assert not list(running_total.changes(program(after=after)))


FUTURES = """
from concurrent.futures import ThreadPoolExecutor, as_completed
total = 0
with ThreadPoolExecutor(1) as pool:
    jobs = {start}
    {loop}
print(total)
"""
LIST, DICT = "[pool.submit(abs, n) for n in range(9)]", "{pool.submit(abs, n): n for n in range(9)}"


def futures(start, loop):
    text = FUTURES.format(start=start, loop=loop)
    return case_of(text, cause="retained-arrays", holder="jobs")


@pytest.mark.parametrize(
    ("start", "loop", "added"),
    [
        (LIST, "for job in as_completed(jobs):\n        total += job.result()", "jobs.remove(job)"),
        (DICT, "for job in as_completed(jobs):\n        n = jobs[job]\n        total += n", "n = jobs.pop(job)"),
        (DICT, "for _, job in enumerate(as_completed(jobs)):\n        total += jobs[job]", "del jobs[job]"),
        (
            LIST,
            "for job in jobs:\n        total += job.result() * len(jobs)",
            "jobs_count = len(jobs)\nfor job in (jobs.pop(0) for _ in range(len(jobs))):\n"
            "total += job.result() * jobs_count",
        ),
    ],
)
def test_a_future_goes_once_it_is_read(start, loop, added, capsys):
    check(remove_finished, futures(start, loop), added, capsys)


def test_futures_that_are_read_again_stay():
    assert not list(
        remove_finished.changes(futures(LIST, "for job in jobs:\n        pass\n    print(jobs[0].result())"))
    )


def test_a_task_leaves_its_set_when_it_ends():
    text = "tasks = set()\ndef serve():\n    task = asyncio.create_task(work())\n    tasks.add(task)  # leaks\n"
    case = case_of(text, cause="retained-arrays", holder="tasks")
    assert added_by(remove_finished.changes, case) == ["task.add_done_callback(tasks.discard)"]


def test_pending_work_is_popped_by_its_only_reader():
    text = (
        "pending = {}\ndef send(key, x):\n    pending[key] = x  # leaks\ndef done(key):\n    return use(pending[key])\n"
    )
    case = case_of(text, cause="retained-arrays", holder="pending")
    assert added_by(remove_finished.changes, case) == ["return use(pending.pop(key))"]
    assert not any(change.keeps_values for change in remove_finished.changes(case))


def test_the_number_of_entries_that_are_read_may_be_a_setting_that_no_line_changes():
    text = 'config = load()\nkept = []\nfor x in data:\n    kept.append(x)  # leaks\nprint(kept[-config["last"]:])\n'
    assert added_by(keep_last.changes, case_of(text, holder="kept")) == ['del kept[: -config["last"]]']
    assert not added_by(keep_last.changes, case_of(text.replace("print", 'config["last"] = 9\nprint'), holder="kept"))
