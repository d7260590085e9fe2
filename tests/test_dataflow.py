"""Whether later work reads what an earlier loop fills, which tells loading from leaking."""

import pytest

from leakrepro.runner.dataflow import Program
from leakrepro.runner.mentions import Source

LOADS = {
    "directly": """
for path in paths:  # first
    rows.append(read(path))
for step in range(9):  # later
    fit(rows[step])
""",
    "through what is made from it": """
for path in paths:  # first
    rows[path] = read(path)
table = np.stack(list(rows.values()))
loader = DataLoader(table)
for batch in loader:  # later
    fit(batch)
""",
    "through results and arguments": """
def load():
    images, labels = [], []
    for path in paths:  # first
        images += [read(path)]
    return images, labels
def train(model, inputs):
    for step in range(9):  # later
        model(inputs[step])
x, y = load()
train(net, x)
""",
    "through a data set that a library indexes": """
class Frames:
    def __init__(self):
        for path in paths:  # first
            self.frames.append(read(path))
    def __getitem__(self, index):
        return self.frames[index]
trainer = Trainer(train_dataset=Frames())
trainer.train()  # later
""",
    "by a function that the loop calls": """
def remember(path):
    cache.setdefault(path, []).append(read(path))
def sample():
    return cache[choose()]
for path in paths:  # first
    remember(path)
while True:  # later
    fit(sample())
""",
    "by updating a dict": """
shards = {}
for path in paths:  # first
    shards.update(read(path))
model.fit(shards)  # later
""",
}
LEAKS = {
    "never read": """
for step in range(9):  # first
    weights -= slope(weights)
    state["w"] = weights
    model.update(weights)
    outputs.append(forward(weights))
    weights = weights - outputs[-1]
print(len(outputs))
for batch in batches:  # later
    score(weights, state, model, len(outputs))
""",
    "another function's list of the same name": """
def train():
    losses = []
    for step in range(9):  # first
        losses.append(forward())
def evaluate():
    losses = []
    for batch in batches:  # later
        losses.append(forward())
        print(mean(losses))
""",
    "a name that is used again": """
for step in range(9):  # first
    losses.append(forward())
history, losses = losses[:], None
losses = []
for batch in batches:  # later
    print(mean(losses))
""",
    "only added to later": """
for step in range(9):  # first
    log.append(forward())
for batch in batches:  # later
    log.append(score())
""",
    "returned beside the model": """
def train():
    for step in range(9):  # first
        history.append(forward())
    return model, history
net, curve = train()
for batch in batches:  # later
    net(batch)
""",
    "an attribute that the later method does not read": """
class Trainer:
    def fit(self):
        for step in range(9):  # first
            self.outputs.append(self.model())
    def evaluate(self):
        for batch in batches:  # later
            self.model(batch)
trainer = Trainer()
trainer.fit()
trainer.evaluate()
""",
}


def passed_on(tmp_path, text):
    path = tmp_path / "train.py"
    path.write_text(text)
    source = Source(str(path))
    first, later = (text[: text.index(mark)].count("\n") + 1 for mark in ("# first", "# later"))
    return Program([source.tree]).passed_on(source.statement_at(first), [source.statement_at(later)])


@pytest.mark.parametrize("how", LOADS)
def test_data_that_later_work_reads(tmp_path, how):
    assert list(passed_on(tmp_path, LOADS[how]).values()) == [True]


@pytest.mark.parametrize("how", LEAKS)
def test_what_is_only_kept(tmp_path, how):
    assert list(passed_on(tmp_path, LEAKS[how]).values()) == [False]
