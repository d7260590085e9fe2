"""Where a line's allocation is stored, and whether later code uses all of that. `# 0`, `# 1` mark its stack."""

import ast
import inspect
import random
import re
from importlib import import_module

import pytest

from leakrepro.source.keepers import has_limit, keepers_of
from leakrepro.source.program import Call, Program
from leakrepro.source.uses import Seen, use_of

LOADS = {
    "directly": """
for path in paths:
    rows.append(read(path))  # 0
for step in range(9):
    fit(rows[step])
""",
    "through what is made from it": """
for path in paths:
    rows[path] = read(path)  # 0
table = np.stack(list(rows.values()))
loader = DataLoader(table)
for batch in loader:
    fit(batch)
""",
    "through results and arguments": """
def load():
    images, labels = [], []
    for path in paths:
        images += [read(path)]  # 0
    return images, labels
def train(model, inputs):
    for step in range(9):
        model(inputs[step])
x, y = load()  # 1
train(net, x)
""",
    "through a data set that a library indexes": """
class Frames:
    def __init__(self):
        for path in paths:
            self.frames.append(read(path))  # 0
    def __getitem__(self, index):
        return self.frames[index]
trainer = Trainer(train_dataset=Frames())  # 1
trainer.train()
""",
    "by a function that the loop calls": """
def remember(path):
    cache.setdefault(path, []).append(read(path))  # 0
def sample():
    return cache[choose()]
for path in paths:
    remember(path)  # 1
while True:
    fit(sample())
""",
    "by updating a dict": """
shards = {}
for path in paths:
    shards.update(read(path))  # 0
model.fit(shards)
""",
    "as a comprehension's result": """
def load(path):
    return read(path)  # 0
rows = [load(path) for path in paths]  # 1
save(np.stack(rows))
""",
    "as the results of a pool of threads": """
def load(path):
    image = read(path)  # 0 callback
    return image
with ThreadPoolExecutor() as pool:
    images = list(pool.map(load, paths))  # 1
for step in range(9):
    fit(images[step])
""",
    "in the same function, once each pass of an outer loop has filled it": """
for split in splits:
    rows = []
    for path in paths:
        rows.append(read(path))  # 0
    save(split, np.stack(rows))
""",
    "by the field that has the memory": """
for path in paths:
    image = read(path)  # 0
    samples.append({"image": image, "path": path})
for step in range(9):
    fit(samples[step]["image"])
""",
    "through a list that each pass makes": """
for path in paths:
    tokens = []
    for word in words:
        tokens.append(encode(word))  # 0
    documents.append(tokens)
fit(documents)
""",
    "through a method of the user's": """
class Store:
    def add(self, item):
        self.items.append(item)
    def sample(self):
        return random.sample(self.items, 8)
for path in paths:
    store.add(torch.from_numpy(read(path)))  # 0
for step in range(9):
    fit(store.sample())
""",
    "as all that a generator gives": """
def predict():
    for batch in batches:
        yield {"scores": score(batch)}  # 0
records = list(predict())  # 1
write(records)
""",
    "in a list that the caller gave": """
def fill(out):
    for path in paths:
        out.append(read(path))  # 0
rows = []
fill(rows)  # 1
fit(rows)
""",
    "by the keys of a dict": """
vectors = {}
for name in names:
    vectors[name] = embed(name)  # 0
save([vectors[name] for name in sorted(vectors)])
""",
    "in a dict that stages share": """
def load(state):
    state["rows"] = [read(path) for path in paths]  # 0
def train(shared):
    fit(shared["rows"])
load(first)  # 1
train(second)
""",
}
LEAKS = {
    "every hundredth entry is read": """
for step in range(9):
    frames.append(draw())  # 0
save(frames[::100])
""",
    "only the keys are read": """
seen = {}
for name in names:
    seen[name] = embed(name)  # 0
write(sorted(seen), [name for name in seen], list(seen.keys()), "a" in seen)
""",
    "the best entry is chosen": """
for step in range(9):
    weights = update()  # 0
    checkpoints.append((loss, weights))
loss, best = min(checkpoints, key=lambda entry: entry[0])
""",
    "only the entries' sizes are read": """
for step in range(9):
    batches.append(draw())  # 0
print(sum(len(batch) for batch in batches), [batch.shape for batch in batches])
""",
    "a helper reads another field of a data class": """
class Result:
    loss: float
    gradient: object
def describe(result):
    return result.loss
for step in range(9):
    gradient = slope()  # 0
    results.append(Result(loss, gradient))
print([describe(result) for result in results])
""",
    "another list is read": """
for step in range(9):
    x = draw()  # 0
    losses.append(float((x @ weights).mean()))
    debug.append(x)
for loss in losses:
    send(loss)
""",
    "another list of the same dict is read": """
for step in range(9):
    history["batch"].append(draw())  # 0
plot(history["loss"])
""",
    "one entry is read, or a few": """
for step in range(9):
    history.append(draw())  # 0
if history:
    show(history[-1], history[0], history[-10:], history[:3], history[best])
""",
    "another field is read": """
for step in range(9):
    x = draw()  # 0
    history.append({"loss": loss, "batch": x})
plot([entry["loss"] for entry in history])
""",
    "another position is read": """
for step in range(9):
    x = draw()  # 0
    history.append((loss, x))
for loss, _ in history:
    send(loss)
""",
    "read at the end of each epoch, and never emptied": """
for epoch in range(9):
    for step in range(9):
        outputs.append(forward())  # 0
    print(mean(outputs))
""",
    "read by the callback that fills it": """
def objective(weights):
    seen.append(score(weights))  # 0 callback
    return min(seen)
best = minimize(objective, start)  # 1
print(best, objective(best))
""",
    "never read": """
for step in range(9):
    weights -= slope(weights)
    state["w"] = weights
    model.update(weights)
    outputs.append(forward(weights))  # 0
    weights = weights - outputs[-1]
print(len(outputs))
for batch in batches:
    score(weights, state, model, len(outputs))
""",
    "another function's list of the same name": """
def train():
    losses = []
    for step in range(9):
        losses.append(forward())  # 0
def evaluate():
    losses = []
    for batch in batches:
        losses.append(forward())
        print(mean(losses))
""",
    "a name that is used again": """
for step in range(9):
    losses.append(forward())  # 0
history, losses = losses[:], None
losses = []
for batch in batches:
    print(mean(losses))
""",
    "only added to later": """
for step in range(9):
    log.append(forward())  # 0
for batch in batches:
    log.append(score())
""",
    "returned beside the model": """
def train():
    for step in range(9):
        history.append(forward())  # 0
    return model, history
net, curve = train()  # 1
for batch in batches:
    net(batch)
""",
    "an attribute that the later method does not read": """
class Trainer:
    def fit(self):
        for step in range(9):
            self.outputs.append(self.model())  # 0
    def evaluate(self):
        for batch in batches:
            self.model(batch)
trainer = Trainer()
trainer.fit()  # 1
trainer.evaluate()
""",
}


def analyse(text):
    marks = sorted(
        (int(mark[1]), Call(("train.py", number), bool(mark[2])))
        for number, line in enumerate(text.split("\n"), 1)
        if (mark := re.search(r"# (\d)( callback)?", line))
    )
    program, stack = Program({"train.py": ast.parse(text)}), [call for _, call in marks]
    return program, stack, keepers_of(program, stack)


def is_used(text):
    program, stack, (keeper,) = analyse(text)
    use = use_of(program, keeper, stack)
    return use is not None and (keeper.field is None or use.may_read(keeper.field))


@pytest.mark.parametrize("how", LOADS)
def test_data_that_later_work_reads(how):
    assert is_used(LOADS[how])


@pytest.mark.parametrize("how", LEAKS)
def test_what_is_only_kept(how):
    assert not is_used(LEAKS[how])


@pytest.mark.parametrize(
    ("later", "feeds"), [("save(np.stack(rows))", False), ("table = np.stack(rows)\nmodel.fit(table)", True)]
)
def test_loading_is_told_from_collecting_by_what_reads_it(later, feeds):
    program, stack, (keeper,) = analyse(f"for path in paths:\n    rows.append(read(path))  # 0\n{later}")
    assert use_of(program, keeper, stack).feeds_work == feeds


@pytest.mark.parametrize(("made", "limited"), [("deque(maxlen=n)", True), ("deque(maxlen=None)", False), ("[]", False)])
def test_a_limit_is_read_where_the_container_is_made(made, limited):
    program, _, (keeper,) = analyse(f"kept = {made}\nfor step in steps:\n    kept.append(draw())  # 0")
    assert has_limit(program, keeper) == limited


@pytest.mark.parametrize(("ran", "is_read"), [([2], False), ([2, 3], False), ([2, 4], True)])
def test_a_branch_counts_only_if_it_was_seen_to_run(ran, is_read):
    program, stack, (keeper,) = analyse("for step in steps:\n    kept.append(draw())  # 0\nif dump:\n    save(kept)")
    assert bool(use_of(program, keeper, stack, Seen(ever=[("train.py", line) for line in ran]))) == is_read


@pytest.mark.parametrize(("length", "is_read"), [(1000, True), (10_000, False)])
def test_a_first_slice_counts_if_it_is_most_of_the_entries(length, is_read):
    program, stack, (keeper,) = analyse("for step in steps:\n    kept.append(draw())  # 0\nfit(kept[:800])")
    assert bool(use_of(program, keeper, stack, Seen(length=length))) == is_read


@pytest.mark.parametrize("module", ["argparse", "asyncio.base_events", "dataclasses", "difflib", "statistics"])
def test_any_line_of_other_peoples_code_gets_keepers_that_are_in_it(module):
    text, rng = inspect.getsource(import_module(module)), random.Random(0)
    program, found = Program({module: ast.parse(text)}), []
    lines = [node.lineno for node in ast.walk(program.trees[module]) if isinstance(node, ast.Call)]
    for _ in range(60):
        stack = [Call((module, rng.choice(lines)), rng.random() < 0.2) for _ in range(rng.randint(1, 3))]
        found += [(keeper, use_of(program, keeper, stack)) for keeper in keepers_of(program, stack)]
    assert {use is None for _, use in found} == {True, False}
    assert all(keeper.name.text.removeprefix(".") in text for keeper, _ in found)


GROWS_IN_A_CALLBACK = """\
class Data:
    def on_epoch_end(self):
        self.rows.append(mix())
    def {reader}(self, index):
        return self.rows[index]
model.fit(data)
{later}
"""


@pytest.mark.parametrize("reader", ["__getitem__", "__next__", "__call__"])
@pytest.mark.parametrize(
    ("later", "in_training", "is_used"),
    [("print(loss)", True, False), ("save(data.rows)", True, True), ("other.fit(data)", False, True)],
)
def test_what_a_trainer_reads_while_it_grows_is_not_used_later(reader, later, in_training, is_used):
    program = Program({"train.py": ast.parse(GROWS_IN_A_CALLBACK.format(reader=reader, later=later))})
    stack = [Call(("train.py", 3), is_callback=True), Call(("train.py", 6))]
    [keeper] = keepers_of(program, stack)
    assert (use_of(program, keeper, stack, Seen(grew_in_training=in_training)) is not None) == is_used
