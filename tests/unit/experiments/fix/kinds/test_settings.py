import pytest

from leakrepro.experiments.fix.kinds import arguments, calls, clear_caches, cycles, logits, recording, reload, variables
from tests.support.fixing import added_by, case_of
from tests.support.libraries import kept_by, text, texts_by

PREDICTIONS = kept_by("trainer._predictions", "lightning.pytorch.loops._PredictionLoop._predictions")


@pytest.mark.parametrize(
    ("loop", "added"),
    [
        ("for step in range(200):", "if step % 5 == 0:\ngc.collect()"),
        ("for x, y in loader:", "for count, (x, y) in enumerate(loader):\nif count % 5 == 0:\ngc.collect()"),
        ("for _ in range(200):", "for count in range(200):\nif count % 5 == 0:\ngc.collect()"),
        ("while True:\n    step += 1", "if step % 5 == 0:\ngc.collect()"),
        ("while True:", "gc.collect()"),
    ],
)
def test_garbage_is_collected_often_enough_to_be_level(loop, added):
    case = case_of(f"{loop}\n    work()  # leaks\n", cause="garbage-cycles", steps=200)
    assert added_by(cycles.changes, case)[0] == f"import gc\n{added}"


def test_a_reference_to_the_owner_becomes_weak_unless_it_may_be_none():
    script = "class Part:\n    def __init__(self, owner):\n        self.owner = owner  # leaks\n"
    added = added_by(cycles.changes, case_of(script, cause="garbage-cycles"))
    assert added[0] == "import weakref\nself.owner = weakref.proxy(owner)"
    optional = case_of(script.replace("owner):", "owner=None):"), cause="garbage-cycles")
    assert not any("weakref" in added for added in added_by(cycles.changes, optional))


def test_the_keras_session_is_cleared_only_where_each_pass_builds_its_model():
    build = "import keras\ndef build():\n    return keras.Sequential()\n"
    each = case_of(f"{build}for fold in folds:\n    build().fit(fold)  # leaks\n", cause="retracing")
    once = case_of(f"{build}model = build()\nfor fold in folds:\n    model.fit(fold)  # leaks\n", cause="retracing")
    assert texts_by(clear_caches.changes, each)[0].endswith(
        "    keras.backend.clear_session()\n    build().fit(fold)\n"
    )
    assert added_by(clear_caches.changes, once) == []


def test_a_tokenizer_is_made_again_with_its_settings():
    script = """
        tokenizer = load()
        tokenizer.enable_padding()
        for step in range(200):
            tokenizer.encode(str(step))  # leaks
    """
    (changed,) = texts_by(reload.changes, case_of(script, cause="native-memory"))
    assert changed.endswith("    if step % 5 == 0:\n        tokenizer = load()\n        tokenizer.enable_padding()\n")


def test_predictions_are_not_returned_unless_they_are_used():
    script = "trainer.predict(\n    model,\n    loader,\n)  # leaks\n"
    assert texts_by(arguments.changes, case_of(script, **PREDICTIONS)) == [
        "trainer.predict(\n    model,\n    loader,\n    return_predictions=False,\n)\n"
    ]
    assert added_by(arguments.changes, case_of(f"outputs = {script}print(outputs)\n", **PREDICTIONS)) == []


def test_a_variable_is_set_before_the_import_that_reads_it():
    script = '"""Train."""\nimport sys\n\nimport torch\nmodel(x)  # leaks\n'
    assert texts_by(variables.changes, case_of(script, cause="native-memory")) == [
        text('''
            """Train."""
            import sys

            import os
            os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
            os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
            import torch
            model(x)
        ''')
    ]


def test_mallocs_threshold_is_set_through_ctypes():
    added = added_by(variables.changes, case_of("import torch\nwork()  # leaks\n", cause="fragmentation"))
    assert added[0].startswith("import ctypes\nctypes.CDLL(None).mallopt(-3, 65536)")


def test_a_keras_model_is_called_unless_predict_is_given_a_batch_size():
    script = "import keras\nfor x in xs:\n    y = model.predict(x, verbose=0)[0]  # leaks\n"
    assert added_by(calls.changes, case_of(script, cause="retracing")) == ["y = model(x, training=False).numpy()[0]"]
    assert added_by(calls.changes, case_of(script.replace("verbose=0", "batch_size=8"), cause="retracing")) == []


def test_the_argmax_moves_from_the_metrics_to_each_batch():
    script = """
        import numpy as np
        from transformers import Trainer
        def accuracy(found):
            return np.mean(np.argmax(found.predictions, axis=-1) == found.label_ids)
        trainer = Trainer(model, compute_metrics=accuracy)
        trainer.evaluate()  # leaks
    """
    assert added_by(logits.changes, case_of(script, cause="retained-arrays"))[0].splitlines() == [
        "return np.mean(found.predictions == found.label_ids)",
        "trainer = Trainer(model, compute_metrics=accuracy, "
        "preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1))",
    ]


def test_a_profiler_gets_a_schedule_unless_its_events_are_read():
    script = (
        "from torch import profiler\nwith profiler.profile() as run:\n    for x in xs:\n        model(x)  # leaks\n"
    )
    assert added_by(recording.changes, case_of(script, cause="native-memory")) == [
        "with profiler.profile(schedule=profiler.schedule(wait=1, warmup=1, active=3, repeat=1)) as run:\nrun.step()"
    ]
    assert added_by(recording.changes, case_of(f"{script}print(run.key_averages())\n", cause="native-memory")) == []


def test_a_tape_that_is_entered_again_is_made_anew():
    script = """
        import tensorflow as tf
        tape = tf.GradientTape(persistent=True)
        for x in xs:
            with tape:
                loss = model(x)  # leaks
    """
    (changed,) = texts_by(recording.changes, case_of(script, cause="native-memory"))
    assert "for x in xs:\n    tape = tf.GradientTape(persistent=True)\n    with tape:\n" in changed


def test_sown_values_are_popped_in_the_loop_that_calls_the_model():
    script = """
        from flax import nnx
        class Net(nnx.Module):
            def __call__(self, x):
                self.sow(nnx.Intermediate, "seen", x)  # leaks
        model = Net()
        for x in xs:
            model(x)
    """
    case = case_of(script, cause="retained-arrays", holder="model.seen")
    assert added_by(recording.changes, case) == ["nnx.pop(model, nnx.Intermediate)"]


def test_a_librarys_function_cache_is_cleared():
    seen = kept_by("scoring.words.Splitter.split.<cache>", "functools._lru_cache_wrapper")
    case = case_of("import scoring\nwhile True:\n    scoring.score(next(lines))  # leaks\n", **seen)
    assert added_by(clear_caches.changes, case) == ["scoring.words.Splitter.split.cache_clear()"]
