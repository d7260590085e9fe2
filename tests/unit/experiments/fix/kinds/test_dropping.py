"""The kinds that drop what nothing reads."""

import pytest

from leakrepro.experiments.fix.kinds import cut_chain, drop_field, drop_unread
from leakrepro.record.inspection import Field
from tests.support.fixing import added_by, case_of, diff_of

FILLING = """
def run(args):
    kept = {start}
    for step, x in enumerate(data):
        {store}  # leaks
    {after}
{outside}
"""


def filling(store="kept.append(x)", after="pass", outside="", start="[]", **others):
    text = FILLING.format(start=start, store=store, after=after, outside=outside)
    return case_of(text, cause="retained-arrays", holder="kept", **others)


@pytest.mark.parametrize(
    ("after", "outside"),
    [
        ("if args.save:\n        np.save(args.save, kept)", ""),
        ("other = kept\n    print(other[0])", ""),
        ("return kept", ""),
        ("return 1, kept", "_, rows = run(0)\nplot(rows)"),
        ("return {'rows': kept}", "plot(run(0)['rows'])"),
        ("return kept", "run(0)\npool.map(run, [1])"),
        ("show(rows=kept)", "def show(rows):\n    print(rows)"),
        ("model.rows = kept", "def plot():\n    print(model.rows)"),
        ("def later():\n        return sum(kept)", ""),
        ("results['rows'] = kept", ""),
        ("print(locals())", ""),
        ("print(x in kept)", ""),
        ("print(f'{kept[-1]}')", ""),
        ("yield from kept", ""),
        ("a, *b = kept", ""),
        ("for one in kept:\n        pass\n    print(one)", ""),
    ],
)
def test_a_list_that_any_line_may_read_stays(after, outside):
    assert not list(drop_unread.changes(filling(after=after, outside=outside)))


@pytest.mark.parametrize(
    ("after", "outside"),
    [
        ("pass", "kept = [1]\nprint(kept)"),
        ("return 1, kept", "one, _ = run(0)\nprint(one)"),
        ("return {'rows': kept, 'n': 1}", "print(run(0)['n'])"),
        ("kept.clear()", ""),
    ],
)
def test_a_list_that_nothing_reads_is_not_added_to(after, outside):
    case = filling(after=after, outside=outside)
    assert [diff_of(case, change) for change in drop_unread.changes(case)] == [["-kept.append(x)", "+pass"]]


def test_the_work_that_made_the_entry_is_still_done():
    assert added_by(drop_unread.changes, filling("kept.append((step, train(x).copy()))")) == ["train(x)"]


def test_the_length_and_the_keys_stay_right():
    assert added_by(drop_unread.changes, filling(after="print(len(kept))")) == ["kept.append(None)"]
    case = filling("kept[step] = x", "print(3 in kept, list(kept.keys()))", start="{}")
    assert added_by(drop_unread.changes, case) == ["kept[step] = None"]


def test_a_list_that_came_from_elsewhere_stays():
    assert not list(drop_unread.changes(filling(start="args.rows")))


def test_one_key_of_a_history_goes():
    case = filling("kept['x'].append(x)\n        kept['n'].append(step)", "plot(kept['n'])", start="{'x': [], 'n': []}")
    assert [diff_of(case, change) for change in drop_unread.changes(case)] == [["-kept['x'].append(x)"]]


TRACKER = """
class Tracker:
    def __init__(self):
        self.kept = []

    def add(self, x):
        self.kept.append(x)  # leaks

tracker = Tracker()
"""


@pytest.mark.parametrize(
    "read",
    [
        "pickle.dump(tracker, file)",
        "print(vars(tracker))",
        "print(tracker.__dict__)",
        "getattr(tracker, name)",
        "torch.save({'tracker': tracker}, path)",
        "print(anything.kept)",
    ],
)
def test_an_attribute_may_be_read_without_its_name_or_from_another_file(read):
    quiet = case_of(TRACKER, cause="retained-arrays", holder="tracker.kept")
    assert list(drop_unread.changes(quiet))
    other = {"report.py": f"from train import tracker\n{read}"}
    assert not list(drop_unread.changes(case_of(TRACKER, other, cause="retained-arrays", holder="tracker.kept")))


@pytest.mark.parametrize(
    "other",
    ["from train import KEPT as rows\nprint(rows)", "import train as t\nprint(t.KEPT)", "from train import *\nf(KEPT)"],
)
def test_a_global_may_be_read_under_another_name(other):
    text = "KEPT = []\ndef add(x):\n    KEPT.append(x)  # leaks\n"
    assert not list(drop_unread.changes(case_of(text, {"other.py": other}, cause="retained-arrays", holder="KEPT")))


def seen(large, kind=""):
    return {"fields": [Field(name=large, path="", bytes=999, shape="float32[99]")], "entry_kind": kind}


RESULT = "@dataclass\nclass Result:\n    n: int\n    x: object\n"
PLAIN = "class Result:\n    def __init__(self, n, x):\n        self.n = n\n        self.x = x\n"


@pytest.mark.parametrize(
    ("store", "after", "outside", "large", "added"),
    [
        ("kept.append({'n': step, 'x': x})", "print([e['n'] for e in kept])", "", "x", "kept.append({'n': step})"),
        (
            "kept.append(dict(x=x, n=step))",
            "print(max(kept, key=lambda e: e['n'])['n'])",
            "",
            "x",
            "kept.append(dict(n=step))",
        ),
        ("kept.append((step, x))", "print([n for n, _ in kept])", "", "1", "kept.append((step, None))"),
        (
            "kept.append(Result(step, x))",
            "print(sum(r.n for r in kept))",
            RESULT,
            "x",
            "kept.append(Result(step, None))",
        ),
        ("kept.append(Result(step, x))", "print(kept[-1].n)", PLAIN, "x", "kept.append(Result(step, None))"),
        (
            "out = model(x)\n        kept.append(out)",
            "for i, out in enumerate(kept):\n        print(out['n'])",
            "",
            "x",
            'kept.append({k: v for k, v in out.items() if k != "x"})',
        ),
        (
            "r = Result(step, x)\n        show(r.x)\n        kept.append(r)",
            "print(sorted(kept, key=lambda r: r.n)[0].n)",
            RESULT,
            "x",
            "from dataclasses import replace\nkept.append(replace(r, x=None))",
        ),
        (
            "r = Result(step, x)\n        show(r.x)\n        kept.append(r)",
            "print(kept[0].n)",
            PLAIN,
            "x",
            "r.x = None",
        ),
    ],
)
def test_a_field_that_nothing_reads_is_left_out(store, after, outside, large, added):
    case = filling(store, after, outside, seen=seen(large, "dict" if "out" in store else ""))
    assert added_by(drop_field.changes, case) == [added]


@pytest.mark.parametrize(
    "after",
    [
        "if args.plot:\n        show(kept[0]['x'])",
        "print([e[key] for e in kept])",
        "pd.DataFrame(kept)",
        "json.dumps(kept[0])",
        "print([v for e in kept for v in e.values()])",
        "print([k for k in kept[0]], kept[0]['n'])",
        "print('x' in kept[0])",
        "f(**kept[0])",
        "best = max(kept, key=lambda e: e['n'])\n    show(best.get('x'))",
        "max(kept, key=score)['n']",
    ],
)
def test_a_field_that_may_be_read_stays(after):
    assert not list(drop_field.changes(filling("kept.append({'n': step, 'x': x})", after, seen=seen("x"))))


@pytest.mark.parametrize(
    ("read", "count"), [("table['n'].mean(), len(table)", 1), ("table[['n', 'x']]", 0), ("table", 0)]
)
def test_a_table_reads_the_columns_that_are_named(read, count):
    after = f"table = pd.DataFrame(kept)\n    print({read})"
    case = filling("kept.append({'n': step, 'x': x})", after, "import pandas as pd", seen=seen("x"))
    assert len(list(drop_field.changes(case))) == count


def test_a_method_of_the_entries_reads_their_fields():
    outside = RESULT + "    def size(self):\n        return self.{}\n"
    cases = [
        filling("kept.append(Result(step, x))", "print(kept[0].size())", outside.format(f), seen=seen("x"))
        for f in "nx"
    ]
    assert [len(list(drop_field.changes(case))) for case in cases] == [1, 0]


CHAIN = """
class Node:
    def __init__(self, parent):
        self.parent = parent
node = Node(None)
for step in range(99):
    node = Node(node)  # leaks
    {use}
"""


@pytest.mark.parametrize(
    ("use", "added"),
    [
        ("pass", ["node.parent = None"]),
        ("print(node.parent.value)", ["if node.parent is not None:\nnode.parent.parent = None"]),
        ("at = node\n    while at:\n        path.append(at)\n        at = at.parent", []),
    ],
)
def test_a_chain_is_cut_behind_what_is_read(use, added):
    case = case_of(CHAIN.format(use=use), cause="retained-arrays", holder="node", seen={"link": "parent"})
    assert added_by(cut_chain.changes, case) == added
