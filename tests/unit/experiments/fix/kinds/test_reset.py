import json
import sys

import pytest

from leakrepro.experiments.fix.kinds import arguments, reset, zone
from leakrepro.experiments.fix.libraries import method_reader
from tests.support.fixing import added_by, case_of
from tests.support.libraries import kept_by, text, texts_by

METRIC = kept_by("auroc.preds", "torchmetrics.metric.Metric.preds")
TRACKER = kept_by("tracker._ended", "tracking.Tracker._ended")
LIBRARY = """
class Tracker:
    def __init__(self, keep_ended=True, verbose=True):
        self._ended, self._live = [], []
    def update(self, boxes):
        self._ended.append(boxes)
    def reset_live(self):
        self._live = []
    def clear_range(self, start):
        del self._ended[start:]
    def flush(self):
        self._forget()
    def _forget(self):
        self._ended.clear()
"""
TRACKING = "import tracking\ntracker = tracking.Tracker()\nfor boxes in frames:\n    tracker.update(boxes)  # leaks\n"


@pytest.fixture
def unseen_library(tmp_path, monkeypatch):
    (tmp_path / "tracking.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("tracking", None)


def test_the_method_that_empties_the_holder_is_found_in_the_source(unseen_library):
    assert added_by(reset.changes, case_of(TRACKING, **TRACKER)) == ["tracker.flush()"]


def test_a_switch_that_keeps_things_is_found_in_the_signature(unseen_library):
    assert added_by(arguments.changes, case_of(TRACKING, **TRACKER)) == ["tracker = tracking.Tracker(keep_ended=False)"]


def test_a_library_that_cannot_be_imported_gives_nothing():
    assert added_by(reset.changes, case_of(TRACKING, **TRACKER)) == []


def test_a_metric_is_reset_after_each_epochs_compute():
    script = """
        for epoch in range(9):
            for x, y in loader:
                auroc.update(x, y)  # leaks
            print(auroc.compute())
            save()
    """
    assert texts_by(reset.changes, case_of(script, **METRIC))[0].endswith("compute())\n    auroc.reset()\n    save()\n")


def test_a_metric_that_is_read_now_and_then_is_reset_only_then():
    script = """
        for step, (x, y) in enumerate(loader):
            auroc.update(x, y)  # leaks
            if step % 9 == 0:
                print(auroc.compute())
    """
    assert texts_by(reset.changes, case_of(script, **METRIC))[0].endswith("compute())\n        auroc.reset()\n")


def test_a_metric_is_reset_in_the_callback_that_reads_it():
    script = """
        class Model:
            def validation_step(self, x, y):
                self.auroc(x, y)  # leaks
            def on_validation_epoch_end(self):
                print(self.auroc.compute())
    """
    assert texts_by(reset.changes, case_of(script, **METRIC))[0].endswith("compute())\n        self.auroc.reset()\n")


def test_a_metric_is_reset_before_a_function_returns_its_value():
    script = """
        def evaluate(auroc):
            for x, y in loader:
                auroc.update(x, y)  # leaks
            return auroc.compute()
        for epoch in range(9):
            print(evaluate(auroc))
    """
    changed = texts_by(reset.changes, case_of(script, **METRIC))[0]
    assert "    try:\n        return auroc.compute()\n    finally:\n        auroc.reset()\n" in changed


def test_a_metric_that_is_read_after_the_loop_is_not_reset():
    script = "for x, y in loader:\n    auroc.update(x, y)  # leaks\nprint(auroc.compute())\n"
    assert added_by(reset.changes, case_of(script, **METRIC)) == []


def test_an_accelerator_is_freed_after_the_training_that_it_prepared():
    script = """
        def train(accelerator):
            model = accelerator.prepare(build())  # leaks
            for x in loader:
                accelerator.backward(model(x))
            return 1
        for trial in range(9):
            train(accelerator)
    """
    case = case_of(script, **kept_by("accelerator._models", "accelerate.accelerator.Accelerator._models"))
    assert "model(x))\n    accelerator.free_memory()\n    return 1\n" in texts_by(reset.changes, case)[0]


def test_the_holder_is_emptied_and_not_the_object_that_the_blamed_line_fills():
    script = """
        for rate in rates:
            optimizer = accelerator.prepare(make(rate))
            for x in batches:
                accelerator.backward(x)
                optimizer.step()  # leaks
    """
    case = case_of(script, **kept_by("accelerator._optimizers", "accelerate.accelerator.Accelerator._optimizers"))
    assert [one.splitlines()[-1] for one in texts_by(reset.changes, case)] == ["    accelerator.free_memory()"]


def test_a_zone_lasts_while_its_documents_are_in_use():
    script = """
        for texts in pages:
            docs = list(nlp.pipe(texts))  # leaks
            count = sum(map(len, docs))
            print("done")
    """
    case = case_of(script, **kept_by("nlp.vocab", "spacy.vocab.Vocab"))
    assert texts_by(zone.changes, case) == [
        text("""
            for texts in pages:
                with nlp.memory_zone():
                    docs = list(nlp.pipe(texts))
                    count = sum(map(len, docs))
                print("done")
        """)
    ]


def test_a_handler_that_the_loop_never_names_is_flushed():
    script = "held = MemoryHandler(1000)\nfor x in data:\n    log.info('%s', load(x))  # allocates\n"
    owner = "logging.handlers.MemoryHandler"
    answer = json.dumps(method_reader.describe([owner]))
    case = case_of(script, holder="held.buffer", holder_class=owner, ask=lambda code: answer)
    assert [one.splitlines()[-1] for one in texts_by(reset.changes, case)] == ["    held.flush()"]
