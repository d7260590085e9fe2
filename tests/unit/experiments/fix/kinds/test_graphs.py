"""The kinds that let go of an autograd graph."""

import pytest

from leakrepro.experiments.fix.kinds import carried_state, clear_gradients, detach, no_grad
from leakrepro.record.inspection import Field
from tests.support.fixing import added_by, case_of

TRAINING = """
import torch
{before}
for step, (x, y) in enumerate(loader):
    logits = model(x)
    loss = criterion(logits, y)
    loss.backward()
    {store}  # leaks
{after}
"""


def training(before, store, after="", holder="kept", **others):
    text = TRAINING.format(before=before, store=store, after=after)
    return case_of(text, cause="retained-graph", holder=holder, **others)


@pytest.mark.parametrize(
    ("before", "store", "after", "first"),
    [
        ("kept = 0", "kept += loss", "print(kept / 9)", "kept += loss.item()"),
        ("kept = 0", "kept += loss", "print((kept / 9).item())", "kept += loss.detach()"),
        ("kept = 0", "kept += loss", "print(f'{kept.item()}')", "kept += loss.detach()"),
        ("kept = 0", "kept += loss * x.size(0)", "", "kept += loss.item() * x.size(0)"),
        (
            "kept = 0",
            "kept += loss.item() if args.fast else loss",
            "",
            "kept += loss.item() if args.fast else loss.item()",
        ),
        ("kept = 0", "kept = 0.9 * kept + (1 - 0.9) * loss", "", "kept = 0.9 * kept + (1 - 0.9) * loss.item()"),
        ("kept = 0", "kept = max(kept, loss)", "", "kept = max(kept, loss.item())"),
        ("kept = []", "kept.append(loss)", "print(sum(kept) / len(kept))", "kept.append(loss.item())"),
        ("kept = []", "kept.append(loss)", "print(torch.stack(kept[-9:]).mean())", "kept.append(loss.detach())"),
        ("kept = []", "kept.append(loss)", "print([one.item() for one in kept])", "kept.append(loss.detach())"),
        ("kept = []", "kept.append(loss)", "print(sum(kept).item())", "kept.append(loss.detach())"),
        ("kept = []", "kept.append(logits[:, 0])", "", "kept.append(logits[:, 0].detach().clone())"),
        ("kept = []", "kept.append(logits - 1)", "", "kept.append((logits - 1).detach())"),
        ("kept = []", "kept.append((step, loss, y))", "", "kept.append((step, loss.item(), y))"),
        ("kept = []", "kept += [logits]", "", "kept += [logits.detach()]"),
        ("kept = {}", "kept[step] = dict(loss=loss, lr=lr)", "", "kept[step] = dict(loss=loss.item(), lr=lr)"),
        ("kept = {'a': []}", "kept['a'].append(loss)", "", "kept['a'].append(loss.item())"),
        ("kept = defaultdict(float)", "kept['a'] += loss", "print(kept['a'])", "kept['a'] += loss.item()"),
        ("kept = torch.zeros(9, 4)", "kept[y] = logits", "", "kept[y] = logits.detach()"),
        ("kept = torch.zeros(9)", "kept[step] = loss", "", "kept[step] = loss.detach()"),
        (
            "kept = torch.zeros(4)",
            "kept.mul_(0.9).add_(logits.mean(0))",
            "",
            "kept.mul_(0.9).add_(logits.mean(0).detach())",
        ),
        (
            "kept = torch.zeros(0)",
            "kept = torch.cat([kept, logits])[-9:]",
            "",
            "kept = torch.cat([kept, logits.detach()])[-9:]",
        ),
    ],
)
def test_what_is_stored_is_detached_in_the_way_that_its_readers_allow(before, store, after, first):
    assert added_by(detach.changes, training(before, store, after))[0] == first


def test_the_exact_form_is_offered_too():
    case = training("kept = 0", "kept += loss")
    assert added_by(detach.changes, case) == ["kept += loss.item()", "kept += loss.detach()"]
    assert all(change.keeps_values for change in detach.changes(case))


def test_two_holders_of_one_graph_let_go_together():
    case = training("kept, outputs = [], []", "outputs.append(logits)\n    kept.append(loss)")
    assert added_by(detach.changes, case)[0] == "outputs.append(logits.detach())\nkept.append(loss.item())"


def test_a_sum_that_is_trained_on_is_left_alone():
    case = case_of(
        """
        total = 0
        for batch in loader:
            loss = 0
            for x in batch:
                error = criterion(model(x))
                loss += error
                total += error  # leaks
            loss.backward()
        """,
        cause="retained-graph",
        holder="total",
    )
    assert added_by(detach.changes, case)[0] == "total += error.item()"


def test_a_meter_in_another_file_is_followed():
    meter = """
        class Meter:
            def __init__(self):
                self.total, self.count = 0, 0

            def update(self, value, n=1):
                self.total += value * n
                self.count += n
        """
    case = training(
        "from meters import Meter\nmeter = Meter()",
        "meter.update(loss, len(x))",
        holder="meter.total",
        modules={"meters.py": meter},
    )
    assert added_by(detach.changes, case)[0] == "self.total += value.item() * n"


def test_a_dataclass_from_a_helper_is_changed_where_it_is_made():
    case = case_of(
        """
        @dataclass
        class Result:
            step: int
            loss: float

        def train_step(step, x):
            loss = model(x).mean()
            loss.backward()
            return Result(step, loss)

        def main():
            results = []
            for step in range(99):
                results.append(train_step(step, draw()))  # leaks
        """,
        cause="retained-graph",
        holder="results",
    )
    assert added_by(detach.changes, case)[0] == "return Result(step, loss.item())"


def test_an_entry_that_is_trained_through_is_detached_only_as_it_is_stored():
    case = case_of(
        """
        import torch
        def losses(x):
            return {"total": model(x).mean()}
        log = []
        for x in loader:
            out = losses(x)
            out["total"].backward()
            log.append(out)  # leaks
        """,
        cause="retained-graph",
        holder="log",
    )
    assert added_by(detach.changes, case) == [
        "log.append({k: v.detach() if torch.is_tensor(v) else v for k, v in out.items()})"
    ]


def test_a_value_that_is_a_tensor_only_at_times_is_tested_first():
    logger = "def log(**metrics):\n    for name, value in metrics.items():\n        kept[name].append(value)"
    case = training(f"kept = defaultdict(list)\n{logger}", "log(loss=loss, rate=0.1)")
    assert added_by(detach.changes, case) == ["kept[name].append(value.detach() if torch.is_tensor(value) else value)"]


def test_a_hook_that_keeps_its_output():
    case = case_of(
        """
        seen = defaultdict(list)
        def watch(name):
            def hook(module, inputs, output):
                seen[name].append(output)  # leaks
            return hook
        """,
        cause="retained-graph",
        holder="seen['fc']",
    )
    assert added_by(detach.changes, case) == ["seen[name].append(output.detach())"]


def test_a_lambda_that_keeps_its_output():
    text = "seen = []\nlayer.register_forward_hook(lambda m, i, o: seen.append(o))  # leaks"
    case = case_of(text, cause="retained-graph", holder="seen")
    assert added_by(detach.changes, case) == ["layer.register_forward_hook(lambda m, i, o: seen.append(o.detach()))"]


def test_a_field_that_was_seen_to_have_no_tensor_is_left_alone():
    fields = [Field(name="rate", path="", bytes=9), Field(name="out", path="", bytes=99, shape="float32[4]")]
    case = training("kept = []", "kept.append({'rate': schedule(step), 'out': logits})", seen={"fields": fields})
    assert added_by(detach.changes, case) == ["kept.append({'rate': schedule(step), 'out': logits.detach()})"]


def test_both_running_statistics_are_detached():
    case = case_of(
        """
        class Norm(nn.Module):
            def forward(self, x):
                mean, var = x.mean(0), x.var(0)
                self.mean = (1 - self.momentum) * self.mean + self.momentum * mean  # leaks
                self.var = 0.9 * self.var + 0.1 * var
                return (x - mean) / var
        """,
        cause="retained-graph",
        holder="model[1].mean",
    )
    assert added_by(detach.changes, case)[0].splitlines() == [
        "self.mean = (1 - self.momentum) * self.mean + (self.momentum * mean).detach()",
        "self.var = 0.9 * self.var + 0.1 * var.detach()",
    ]


def test_an_attribute_that_is_only_assigned_is_detached():
    case = case_of(
        """
        class Record:
            pass
        for x in loader:
            record = Record()
            record.loss = criterion(model(x))
            records.append(record)  # leaks
        """,
        cause="retained-graph",
        holder="records",
    )
    assert added_by(detach.changes, case)[-1] == "record.loss = criterion(model(x)).detach()"


RECURRENT = """
rnn = nn.{layer}(4, 4)
{start}
for x, y in chunks:
    {step}  # leaks
    loss = criterion(out, y)
    loss.backward(retain_graph=True)
"""


@pytest.mark.parametrize(
    ("layer", "start", "step", "holder", "added"),
    [
        ("GRU", "state = None", "out, state = rnn(x, state)", "state", "state = state.detach()"),
        ("GRU", "state = None", "out, state = rnn(x, state)", "loss", "state = state.detach()"),
        ("LSTM", "state = None", "out, state = rnn(x, state)", "out", "state = tuple(part.detach() for part in state)"),
        (
            "LSTM",
            "state = None",
            "out, state = rnn(x, state)",
            "state[0]",
            "state = tuple(part.detach() for part in state)",
        ),
        (
            "LSTM",
            "h, c = torch.zeros(4), torch.zeros(4)",
            "out, (h, c) = rnn(x, (h, c))",
            "h",
            "h = h.detach()\nc = c.detach()",
        ),
        ("GRU", "state = None", "out, new = rnn(x, state)\n    state = new", "new", "state = state.detach()"),
    ],
)
def test_a_recurrent_state_is_detached(layer, start, step, holder, added):
    text = RECURRENT.format(layer=layer, start=start, step=step)
    case = case_of(text, cause="retained-graph", holder=holder, seen={"kind": "Tensor"})
    assert added_by(carried_state.changes, case)[0] == added


def test_a_state_is_not_cut_within_the_steps_that_one_gradient_goes_through():
    text = (
        "for batch in data:\n    for x in batch:\n        h = cell(x, h)  # leaks\n    h.sum().backward()\n    log()\n"
    )
    (change,) = carried_state.changes(case_of(text, cause="retained-graph", holder="h", seen={"kind": "Tensor"}))
    assert b"backward()\n    h = h.detach()\n    log()" in next(iter(change.files.values()))
    assert not change.keeps_values


def test_a_state_that_the_result_is_computed_from_is_detached_before_its_next_use():
    case = case_of(
        """
        class Net(nn.Module):
            def __init__(self):
                self.h = None

            def forward(self, x):
                self.h = self.cell(x, self.h)  # leaks
                return self.head(self.h)

        net(x).backward(retain_graph=True)
        """,
        cause="retained-graph",
        holder="net.h",
        seen={"kind": "Tensor"},
    )
    assert added_by(carried_state.changes, case)[0] == "if self.h is not None:\nself.h = self.h.detach()"


def test_an_evaluation_gets_no_grad_and_the_training_does_not():
    case = case_of(
        """
        import torch
        def score(model, x):
            return model(x).mean()

        scores = []
        for x in loader:
            model(x).sum().backward()
            scores.append(score(model, x))  # leaks
        """,
        cause="retained-graph",
        holder="scores",
    )
    (change,) = no_grad.changes(case)
    assert b"@torch.no_grad()\ndef score" in next(iter(change.files.values()))
    assert not list(no_grad.changes(training("kept = []", "kept.append(loss)")))


def test_a_loop_is_wrapped():
    text = "import torch\nmodel = load()\nkept = []\n\n# Embed.\nfor x in loader:\n\tkept.append(model(x))  # leaks\n"
    (change,) = no_grad.changes(case_of(text, cause="retained-graph", holder="kept"))
    assert b"\n\n# Embed.\nwith torch.no_grad():\n\tfor x in loader:\n\t\tkept" in next(iter(change.files.values()))


@pytest.mark.parametrize(
    ("use", "added"),
    [
        ("slope = x.grad\n    print(slope)", "x.grad = None"),
        ("slopes = [p.grad for p in params]", "for p in params:\np.grad = None"),
        ("net.weight.grad.norm()", "net.weight.grad = None"),
    ],
)
def test_gradients_that_have_a_graph_are_cleared(use, added):
    case = case_of(f"for x in data:\n    f(x).backward(create_graph=True)\n    {use}\n", cause="native-cycle")
    assert added_by(clear_gradients.changes, case) == [added]
