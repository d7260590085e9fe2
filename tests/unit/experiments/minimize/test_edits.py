"""The edits of `minimize`, on syntax trees alone."""

import ast
import textwrap

import pytest
from msgspec.structs import replace

from leakrepro.catalog.metadata import read_metadata
from leakrepro.experiments.minimize.edits import loops, proposals
from leakrepro.experiments.minimize.edits.shortcuts import shortcuts
from leakrepro.experiments.minimize.edits.signatures import field_edits
from leakrepro.experiments.minimize.edits.slicing import settled, sliced, with_holder_marked
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.reducer import with_leak_at
from leakrepro.experiments.minimize.script.layout import laid_out, script_block
from leakrepro.experiments.minimize.trees.dependencies import Dependencies
from leakrepro.experiments.minimize.trees.editing import edited, id_of, remove, source_of
from leakrepro.experiments.minimize.trees.tidy import normalised, tidied, variables_set
from leakrepro.experiments.minimize.trials.survey import Sample, Survey
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.source.syntax import all_statements
from leakrepro.units import KIB, MIB
from tests.support import record_of


def find(tree, start):
    return next(statement for statement in all_statements(tree) if ast.unparse(statement).startswith(start))


def tree_of(source, leak=None):
    tree = ast.parse(textwrap.dedent(source))
    return normalised(with_leak_at(tree, leak and find(tree, leak)))


def same(tree, source):
    return source_of(tree) == source_of(ast.parse(textwrap.dedent(source)))


def test_a_slice_keeps_only_what_the_leaking_line_depends_on():
    source = """
        import json, random
        size, name = 1000, "run"
        kept = []
        def report(): print(json.dumps(name))
        for step in range(100):
            block = bytes(size)
            noise = random.random()
            kept.append(block)
            report()
    """
    expected = "size = 1000\nkept = []\nfor step in range(100):\n    block = bytes(size)\n    kept.append(block)"
    assert same(tidied(sliced(tree_of(source, "kept.append"), [], with_methods=False)), expected)


@pytest.mark.parametrize("leak", ["total += [1]", "total[step] = 1"])
def test_a_holder_stays_when_its_last_reader_goes(leak):
    kept = f"total = make()\nfor step in range(9):\n    {leak}\n"
    before = tree_of(f"{kept}label = 'x'\nprint(label, total)", leak)
    after = edited(before, {id_of(find(before, "print")): remove})
    assert same(settled(Dependencies(before), after, [], thorough=True), kept)


def test_an_edit_that_takes_what_the_leak_needs_is_not_worth_a_trial():
    before = tree_of("kept = []\nkept.append(1)", "kept.append")
    assert settled(Dependencies(before), edited(before, {id_of(before.body[0]): remove}), [], thorough=False) is None


def stand_in(*samples, known=""):
    node = ast.Name("x")
    found = StandIns(Survey(samples={id_of(node): list(samples)}), known).like(node)
    return found and ast.unparse(found)


@pytest.mark.parametrize(("shape", "dtype"), [((4, 3), "float32"), ((5,), "uint8"), ((2, 2), "bool"), ((), "float64")])
def test_random_data_has_the_shape_and_type_of_what_was_loaded(shape, dtype):
    import numpy as np

    made = eval(stand_in(Sample("array", name="numpy", shape=shape, dtype=dtype)), {"np": np})
    assert (made.shape, made.dtype) == (shape, dtype)


def test_text_from_the_data_is_never_written_into_the_script():
    name = Sample("plain", "Jane Roe")
    assert stand_in(name) is None  # It may be a setting, such as a table's name.
    assert stand_in(Sample("many", length=9, items=(name,))) == "['text' for _ in range(9)]"
    assert stand_in(Sample("dict", keys=("Jane Roe",), items=(Sample("plain", 1),))) is None
    assert stand_in(Sample("plain", "adam"), known="--optimizer adam") == "'adam'"


@pytest.mark.parametrize("seen", [1000, 12], ids=["whole survey", "survey cut short"])
def test_fewer_steps_leave_the_counter_where_the_probe_reads_it(seen):
    tree = tree_of("for index, item in enumerate(source):\n    kept.append(item)", "kept")
    loop = tree.body[0]
    survey = Survey(seen == 1000, {id_of(loop): 1, -id_of(loop): seen}, stacks=[[id_of(loop.body[0])]])
    assert "in enumerate(islice(source, 100)):" in source_of(edited(tree, loops.fewer_steps(tree, survey, 0.1, 1000)))


def test_more_steps_take_no_longer():
    tree = tree_of("for step in range(60):\n    kept.append(1)", "kept")
    loop = tree.body[0]
    survey = Survey(counts={id_of(loop): 1, -id_of(loop): 60}, stacks=[[id_of(loop.body[0])]])
    tree = edited(tree, loops.paced(tree, survey))
    assert same(tree, "for step in range(60):\n    kept.append(1)\n    time.sleep(0.02)")
    longer = edited(tree, loops.more_steps(tree, 5))
    assert same(longer, "for step in range(300):\n    kept.append(1)\n    time.sleep(0.004)")
    assert not loops.more_steps(tree, 500)


def test_settings_that_a_library_reads_as_it_loads_are_found():
    source = "import os\nos.environ['A'] = '1'\nos.environ.setdefault('B', '2')\nos.environ['C'] = str(3)\nimport keras"
    assert variables_set(tree_of(source)) == {"A": "1", "B": "2"}


def test_the_layout_changes_no_code():
    call = f"kept.append(make({', '.join(f'argument_{n}={n}' for n in range(20))}))"
    tree = tree_of(f"import os\ndef make(**_): return f\"{{os.environ['A']}}\", '\"', 'it\\'s'\n{call}", "kept")
    script = script_block("3.11", [f"package-{n}==1.0" for n in range(20)]) + laid_out(tree)
    assert same(tree, script)
    assert max(map(len, script.split("\n"))) <= 120
    assert script.endswith("# the leak\n")
    assert len(read_metadata(script)[0]) == 20


def leak_with(size=MIB, **found):
    record = record_of(live=[step * size for step in range(100)])
    record.settings.explain = True
    record.diagnosis = Diagnosis(**{"cause": "retained-arrays", "holder": "store.pages", "line": 3} | found)
    return record


def test_the_same_leak_has_the_same_cause_and_holder():
    leak = Leak.of(leak_with(holder="app.db.store.pages"), ["app", "app.db"])
    assert leak.is_in(leak_with(), is_at_its_line=False)
    assert not leak.is_in(leak_with(holder="store.notes"), is_at_its_line=True)
    assert not leak.is_in(leak_with(cause="retained-graph"), is_at_its_line=True)
    assert not leak.is_in(leak_with(size=0), is_at_its_line=True)
    assert not replace(leak, library_file="a.py").is_in(leak_with(library_file="b.py"), is_at_its_line=True)
    assert leak.shortfall(leak_with()) <= 1 < leak.shortfall(leak_with(size=8 * KIB))


def test_a_compiled_function_is_the_same_by_either_of_its_names():
    leak = Leak.of(leak_with(holder="the compiled versions of step"), [])
    assert leak.is_in(leak_with(holder="the compiled versions of jit(step)"), is_at_its_line=False)
    assert not leak.is_in(leak_with(holder="the compiled versions of jit(evaluate)"), is_at_its_line=True)


@pytest.mark.parametrize(("function", "is_same"), [("jit(step)", True), ("jit(add)", False)])
def test_without_explain_the_framework_names_the_compiled_function(function, is_same):
    first, trial = leak_with(cause="recompilation"), leak_with(cause="recompilation", holder=None)
    first.counter_subjects, trial.counter_subjects = {"compilations": "jit(step)"}, {"compilations": function}
    trial.settings.explain = False
    assert Leak.of(first, []).is_in(trial, is_at_its_line=True) == is_same


def test_without_a_holder_the_line_tells_one_leak_from_another():
    record = leak_with(holder=None)
    assert [Leak.of(record, []).is_in(record, is_at_its_line) for is_at_its_line in (True, False)] == [True, False]


def test_pages_that_a_fork_copies_do_not_count_as_the_leak():
    leak = Leak.of(leak_with(), [])
    trial = record_of(live=[step * 8 * KIB for step in range(100)], anon=[step * MIB for step in range(100)])
    assert trial.verdict.growth_bytes > leak.least_growth
    assert leak.shortfall(trial) > 1 > replace(leak, is_allocated=False).shortfall(trial)


def test_a_call_that_a_library_makes_can_be_made_directly():
    source = """
        def forward(batch):
            store.add(batch)
        for step in range(9):
            library.run(forward)
    """
    tree = tree_of(source, "store.add")
    inner = find(tree, "store.add")
    samples = {id_of(inner.value.args[0]): [Sample("array", name="torch", shape=(4, 3), dtype="float32")]}
    survey = Survey(stacks=[[id_of(find(tree, "library.run")), id_of(inner)]], samples=samples)
    [(_, _, edit)] = shortcuts(tree, survey, StandIns(survey, ""), "")
    assert ast.unparse(find(edited(tree, edit), "for").body[0]) == "store.add(torch.randn(4, 3))"
    assert not list(shortcuts(tree, survey, StandIns(Survey(), ""), ""))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(*(a, b), *c)", "f(a, b, *c)"),
        ("class A(B):\n    def __init__(self):\n        super().__init__()", "class A(B):\n    pass"),
        ("class A(B):\n    def __init__(self):\n        pass", "class A(B):\n    def __init__(self):\n        pass"),
    ],
)
def test_tidying_changes_no_behaviour(before, after):
    assert same(tidied(tree_of(before)), after)


def test_state_that_a_step_passes_on_stays_when_its_other_reader_goes():
    kept = "state = start()\nfor step in range(9):\n    state, loss = train(state)\n    losses.append(loss)\n"
    before = tree_of(f"{kept}evaluate(state)", "losses.append")
    after = edited(before, {id_of(find(before, "evaluate")): remove})
    assert same(settled(Dependencies(before), after, [], thorough=True), kept)


def test_every_caller_of_the_leaking_line_is_kept_until_a_trial_removes_it():
    source = "def add(value):\n    kept.append(value)\nfor step in range(9):\n    add(step)\n    add(bytes(999))\n"
    tree = tree_of(source, "kept.append")
    leak, small, large = (id_of(find(tree, start)) for start in ("kept.append", "add(step", "add(bytes"))
    survey = Survey(stacks=[[small, leak], [large, leak]])
    assert same(sliced(tree, survey.callers, with_methods=False), source)
    offered = proposals.statement_edits(tree, survey, StandIns(survey, ""))
    assert {proposal.node for proposal in offered if proposal.kind == "remove"} & {leak, small, large} == {
        small,
        large,
    }


def test_an_object_among_arrays_does_not_keep_them_from_being_made_up():
    items = (Sample("other", name="TrainState"), Sample("array", name="torch", shape=(3,), dtype="float32"))
    assert stand_in(Sample("tuple", items=items)) == "(None, torch.randn(3))"


def test_a_slice_keeps_the_call_that_sets_what_is_needed_and_the_way_to_the_holder():
    source = """
        import library
        library.use_graphs()
        class Model:
            def __init__(self):
                self.inputs = library.input()
                self.name = 'x'
                self.build()
            def build(self):
                self.table = library.table()
        model = Model()
        model.table.assign(1)
    """
    tree = with_holder_marked(tree_of(source, "model.table.assign"), "model.inputs.<Graph>")
    expected = source.replace("self.name = 'x'", "")
    assert same(tidied(sliced(tree, [], with_methods=True)), expected)
    assert same(tidied(sliced(tree, [], with_methods=False)), expected.replace("library.use_graphs()", ""))


def test_a_callback_gets_a_plain_loop_in_place_of_the_librarys():
    source = """
        class Feed(Callback):
            def on_batch_end(self):
                self.events.put(1)
        model.fit(hooks)
    """
    tree = tree_of(source, "self.events.put")
    survey = Survey(stacks=[[id_of(find(tree, "model.fit")), id_of(find(tree, "self.events.put"))]])
    [(_, _, edit)] = shortcuts(tree, survey, StandIns(survey, ""), "hooks[1].events.queue")
    assert ast.unparse(find(edited(tree, edit), "for").body[0]) == "hooks[1].events.put(1)"
    assert not list(shortcuts(tree, survey, StandIns(survey, ""), "hooks[1].<closure>.events"))


def test_a_tree_of_parameters_stands_as_its_largest_array_without_its_keys():
    small, large = (Sample("array", name="torch", shape=shape, dtype="float32") for shape in [(3,), (3, 4)])
    layer = Sample("dict", keys=("bias", "kernel"), items=(small, large))
    assert stand_in(Sample("dict", keys=("Dense_0",), items=(layer,))) == "torch.randn(3, 4)"


def test_only_a_trial_removes_a_field_that_is_filled_and_never_read():
    kept = "@dataclass\nclass Round:\n    loss: float\n    update: Any\n"
    tree = tree_of(f"{kept}    note: str = ''\nrounds.append(Round(1.0, update=make()))", "rounds.append")
    tree = sliced(tree, [], with_methods=False)
    assert same(tree, f"{kept}rounds.append(Round(1.0, update=make()))")
    calls = {ast.unparse(edited(tree, edit).body[-1].value.args[0]) for _, _, edit in field_edits(tree, bool)}
    assert not list(field_edits(tree, is_data=lambda _: False))  # A library may read it as its settings.
    assert calls == {"Round()", "Round(1.0)", "Round(update=make())"}
