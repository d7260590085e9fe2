"""The kinds that limit a cache, a queue or a cycle."""

import pytest

from leakrepro.experiments.fix.kinds import bound_cache, bound_queue, restart_cycle, unshare_default
from leakrepro.record.inspection import CACHE, CYCLE, Contents
from tests.support.fixing import SCRIPT, added_by, case_of


def cached(text, entries=5000):
    seen = {"keepers": [CACHE.keeper], "names": ["load"], "after": Contents(length=entries)}
    return case_of(text, cause="retained-arrays", holder="load.<cache>", seen=seen)


@pytest.mark.parametrize(
    ("imports", "decorator", "added"),
    [
        ("import functools", "functools.lru_cache(maxsize=None)", "@functools.lru_cache(maxsize=128)"),
        ("import functools", "functools.cache", "@functools.lru_cache(maxsize=128)"),
        ("from functools import lru_cache", "lru_cache(100_000)", "@lru_cache(128)"),
        ("from functools import cache", "cache", "from functools import lru_cache\n@lru_cache(maxsize=128)"),
    ],
)
def test_a_function_cache_gets_a_size(imports, decorator, added):
    assert added_by(bound_cache.changes, cached(f"{imports}\n@{decorator}\ndef load(n):\n    return n\n")) == [added]


def test_the_size_is_one_that_the_run_fills_many_times():
    case = cached("import functools\nload = functools.lru_cache(None)(read)\n", entries=200)
    assert added_by(bound_cache.changes, case) == ["load = functools.lru_cache(8)(read)"]


def test_a_cached_method_is_cached_on_its_object():
    text = "import functools\nclass A:\n    @functools.cache\n    def load(self):\n        return 1\n"
    text += "print(f'{A().load()}')\n"
    assert added_by(bound_cache.changes, cached(text))[0] == "@functools.cached_property\nprint(f'{A().load}')"


def memo(body):
    text = "CACHE = {}\ndef get(key):\n    " + body.replace("\n", "\n    ") + "\n"
    return case_of(text, cause="retained-arrays", holder="CACHE", seen={"after": Contents(length=600)})


@pytest.mark.parametrize(
    "body",
    [
        "if key not in CACHE:\n    CACHE[key] = make(key)\nreturn CACHE[key]",
        "if key in CACHE:\n    return CACHE[key]\nvalue = make(key)\nCACHE[key] = value\nreturn value",
        "value = CACHE.get(key)\nif value is None:\n    value = CACHE[key] = make(key)\nreturn value",
        "value = CACHE.get(key)\nif value is None:\n    value = make(key)\n    CACHE[key] = value\nreturn value",
        "try:\n    return CACHE[key]\nexcept KeyError:\n    CACHE[key] = make(key)\nreturn CACHE[key]",
        "if key not in CACHE:\n    CACHE[key] = np.random.default_rng(key).normal()\nreturn CACHE[key]",
    ],
)
def test_a_memo_evicts_its_oldest_entry(body):
    case = memo(body)
    assert added_by(bound_cache.changes, case) == ["if len(CACHE) >= 32:\nCACHE.pop(next(iter(CACHE)), None)"]
    assert all(change.keeps_values for change in bound_cache.changes(case))


@pytest.mark.parametrize(
    "body",
    [
        "if key not in CACHE:\n    CACHE[key] = len(CACHE)\nreturn CACHE[key]",
        "if key not in CACHE:\n    CACHE[key] = []\nCACHE[key].append(1)",
        "if key not in CACHE:\n    CACHE[key] = State()\nCACHE[key].count += 1",
        "if key not in CACHE:\n    CACHE[key] = 1\n    print('new')",
        "CACHE[key] = CACHE.get(key, 0) + 1",
        "if key not in CACHE:\n    CACHE[key] = make(key)\nreturn CACHE[key] - CACHE[0]",
    ],
)
def test_a_dict_of_state_is_no_memo(body):
    assert not list(bound_cache.changes(memo(body)))


def test_a_memo_of_random_values_does_not_keep_them():
    case = memo("if key not in CACHE:\n    CACHE[key] = rng.normal()\nreturn CACHE[key]")
    assert [change.keeps_values for change in bound_cache.changes(case)] == [False]


QUEUE = """
import queue
def produce(out):
    out.{put}(1)  # leaks
def main():
    batches = queue.Queue()
    Thread(target=produce, args=(batches,)).start()
    batches.get()
"""


@pytest.mark.parametrize(("put", "added"), [("put", ["batches = queue.Queue(maxsize=8)"]), ("put_nowait", [])])
def test_a_queue_gets_a_size_if_its_producer_can_wait(put, added):
    case = case_of(QUEUE.format(put=put), cause="retained-arrays", holder="batches.queue")
    assert added_by(bound_queue.changes, case) == added


def cycling(items, before=""):
    text = (
        f"import itertools\n{before}\nbatches = itertools.cycle({items})\nresult = [next(batches) for _ in range(5)]\n"
    )
    return case_of(text, cause="retained-arrays", holder="batches", seen={"keepers": [CYCLE.keeper]})


READ = "def read():\n    yield from (1, 2)"


@pytest.mark.parametrize(("items", "before"), [("range(1, 3)", ""), ("iter(range(1, 3))", ""), ("read()", READ)])
def test_a_cycle_starts_its_source_again(items, before):
    (change,) = restart_cycle.changes(cycling(items, before))
    variables = {}
    exec(change.files[SCRIPT], variables)
    assert variables["result"] == [1, 2, 1, 2, 1]
    assert b"cycle" not in change.files[SCRIPT]
    assert change.keeps_values


def test_a_loader_is_started_as_early_as_cycle_started_it():
    loader = "class Loader:\n    def __iter__(self):\n        order.append('start')\n        return iter([1, 2])\n"
    text = f"from itertools import cycle\nif 0:\n    import torch\norder = []\n{loader}"
    text += "items = cycle(Loader())  # leaks\norder.append('next line')\norder += [next(items) for _ in range(3)]\n"
    (change,) = restart_cycle.changes(case_of(text, cause="retained-arrays", holder="items <cycle>"))
    variables = {}
    exec(change.files[SCRIPT], variables)
    assert variables["order"] == ["start", "next line", "start", 1, 2, 1]


def test_an_iterator_that_cannot_be_started_again_is_left_alone():
    assert not list(restart_cycle.changes(cycling("items", f"{READ}\nitems = read()")))


def test_a_shuffled_loader_gives_other_batches_on_its_second_pass():
    (change,) = restart_cycle.changes(cycling("DataLoader(data, shuffle=True)"))
    assert not change.keeps_values


def test_a_default_list_is_made_for_each_call():
    text = "def fit(callbacks=[]):\n    callbacks.append(Stop())  # leaks\n    run(callbacks)\nfit()\n"
    case = case_of(text, cause="retained-arrays", holder="fit.__defaults__[0]")
    assert added_by(unshare_default.changes, case) == [
        "def fit(callbacks=None):\nif callbacks is None:\ncallbacks = []"
    ]


def test_a_default_that_is_a_global_list_is_copied():
    text = "USUAL = [log]\ndef fit(callbacks=USUAL):\n    callbacks.append(Stop())  # leaks\nfit()\n"
    case = case_of(text, cause="retained-arrays", holder="USUAL")
    assert added_by(unshare_default.changes, case) == ["callbacks = callbacks.copy()"]


def test_a_class_list_is_made_for_each_object():
    text = "class Run:\n    rows = []\n    def __init__(self):\n        self.rows.append(1)  # leaks\n"
    case = case_of(text, cause="retained-arrays", holder="Run.rows")
    assert added_by(unshare_default.changes, case) == ["self.rows = []"]
