import msgspec
import pytest

from leakrepro.experiments.fix.kinds import build_once, closures, dynamic, jit
from leakrepro.record.inspection import Call, Inspection, Site, Trace
from tests.support.fixing import added_by, case_of
from tests.support.libraries import text, texts_by


def changed(kind, script, cause="recompilation"):
    return texts_by(kind.changes, case_of(script, cause=cause))


def traced(script, *arguments):
    case = case_of(script, cause="retracing")
    calls = [Call(at=Site(file="train.py", line=1), function="step", arguments=given) for given in arguments]
    inspection = Inspection(traces=[Trace(seconds=1, lines=[], calls=calls, threads=False)])
    return case._replace(record=msgspec.structs.replace(case.record, inspection=inspection))


def test_a_compiled_function_moves_out_of_the_loop_with_what_it_needs():
    script = """
        import jax

        for x in batches:
            def loss(w, x):
                return (w @ x).sum()
            gradient = jax.jit(jax.grad(loss))
            w -= gradient(w, x)  # leaks
    """
    assert changed(build_once, script) == [
        text("""
            import jax

            def loss(w, x):
                return (w @ x).sum()

            gradient = jax.jit(jax.grad(loss))

            for x in batches:
                w -= gradient(w, x)
        """)
    ]


def test_a_nested_definition_moves_out_of_a_function_that_the_loop_calls():
    script = """
        import tensorflow as tf
        def evaluate(x):
            @tf.function
            def forward(x):
                return model(x)
            return forward(x)  # leaks
        for x in batches:
            evaluate(x)
    """
    assert "tf\n@tf.function\ndef forward(x):\n    return model(x)\n\ndef evaluate" in changed(build_once, script)[0]


def test_what_needs_a_parameter_is_built_by_the_caller():
    script = """
        import jax
        def evaluate(net, x):
            apply = jax.jit(net.apply)
            return apply(x)  # leaks
        def main():
            model = build()
            for x in batches:
                evaluate(model, x)
    """
    assert added_by(build_once.changes, case_of(script, cause="recompilation")) == [
        "def evaluate(net, x, apply):\napply = jax.jit(model.apply)\nevaluate(model, x, apply=apply)"
    ]


def test_a_function_that_reads_a_changing_global_variable_is_not_compiled_once():
    script = """
        import jax
        def step(w):
            return w * rate
        for rate in rates:
            w = jax.jit(step)(w)  # leaks
    """
    assert changed(build_once, script) == changed(closures, script) == []


def test_a_constant_array_moves_out_of_a_comprehension():
    script = "import numpy as np\nfor labels in batches:\n    rows = [np.eye(9)[one] for one in labels]  # leaks\n"
    (change,) = build_once.changes(case_of(script, cause="native-memory"))
    assert change.keeps_values
    assert changed(build_once, script, "native-memory")[0].endswith(
        "eye = np.eye(9)\nfor labels in batches:\n    rows = [eye[one] for one in labels]\n"
    )


@pytest.mark.parametrize(
    "body",
    [
        "model = Ridge()  # leaks\n    model.fit(fold)",
        "print(model)\n    if fold:\n        model = Ridge()  # leaks",
        "model = Ridge(fold)  # leaks\n    print(model)",
        "model = Ridge(seen)  # leaks\n    seen.append(fold)",
    ],
)
def test_what_differs_between_passes_is_not_built_once(body):
    assert changed(build_once, f"from sklearn import Ridge\nfor fold in folds:\n    {body}\n", "native-memory") == []


def test_a_closures_variable_becomes_an_argument():
    script = """
        import tensorflow as tf
        for rate in rates:
            @tf.function
            def step(x):
                return x * rate
            print(step(1.0))  # leaks
    """
    assert changed(closures, script)[0].endswith(
        "@tf.function\ndef step(x, rate):\n    return x * rate\n\n"
        "for rate in rates:\n    print(step(1.0, rate=tf.convert_to_tensor(rate)))\n"
    )


def test_a_factory_binds_its_argument_to_one_compiled_function():
    script = """
        import jax
        def make_update(rate):
            return jax.jit(lambda w: w * rate)
        for rate in rates:
            w = make_update(rate)(w)  # leaks
    """
    assert added_by(closures.changes, case_of(script, cause="recompilation")) == [
        "import functools\ncompiled_step = jax.jit(lambda w, rate: w * rate)\n"
        "return functools.partial(compiled_step, rate=rate)"
    ]


def test_a_partial_is_applied_after_compiling():
    script = """
        import jax
        from functools import partial
        for rate in rates:
            update = jax.jit(partial(step, rate=rate))
            w = update(w)  # leaks
    """
    assert added_by(closures.changes, case_of(script, cause="recompilation")) == [
        "compiled_step = jax.jit(step)\nupdate = partial(compiled_step, rate=rate)"
    ]


def test_a_function_with_a_scan_is_jitted_and_its_caller_converts_the_result():
    script = """
        import jax
        def roll(w, steps):
            last, _ = jax.lax.scan(lambda h, _: (h @ w, None), w, None, length=steps)  # leaks
            return float(last.sum())
        for w in weights:
            print(roll(w, 9))
    """
    assert added_by(jit.changes, case_of(script, cause="recompilation")) == [
        'import functools\n@functools.partial(jax.jit, static_argnames="steps")\n'
        "return last.sum()\nprint(float(roll(w, 9)))"
    ]
    assert changed(jit, script.replace("return float", "print(w)\n            return float")) == []


@pytest.mark.parametrize(
    ("decorator", "expected"),
    [
        ('partial(jax.jit, static_argnames="rate")', "@jax.jit"),
        ("partial(jax.jit, static_argnums=(1, 2))", "@partial(jax.jit, static_argnums=(2,))"),
        ('jax.jit(static_argnames=["rate"], donate_argnums=0)', "@jax.jit(donate_argnums=0)"),
    ],
)
def test_only_the_static_argument_that_changes_is_freed(decorator, expected):
    script = f"""
        import jax
        from functools import partial
        @{decorator}
        def step(w, rate, depth):
            return w * rate
        for count in range(9):
            w = step(w, 1 / count, 3)  # leaks
    """
    assert added_by(dynamic.changes, case_of(script, cause="recompilation")) == [expected]
    assert changed(dynamic, script.replace("w * rate", "w if rate else 0")) == []


def test_a_static_dataclass_becomes_a_pytree_whose_changing_fields_are_traced():
    script = """
        import dataclasses, jax
        @dataclasses.dataclass(frozen=True)
        class Options:
            rate: float
            depth: int
        @jax.jit(static_argnames="options")
        def step(w, options):
            return w * options.rate
        for count in range(9):
            options = dataclasses.replace(options, rate=1 / count)
            w = step(w, options)  # leaks
    """
    assert added_by(dynamic.changes, case_of(script, cause="recompilation")) == [
        'jax.tree_util.register_dataclass(Options, data_fields=["rate"], meta_fields=["depth"])\n@jax.jit'
    ]


def test_a_file_is_loaded_once_but_not_before_the_program_has_written_it():
    script = """
        import keras
        def score(x):
            model = keras.models.load_model("a.keras")  # allocates
            return model.predict(x)
        train()
        for x in batches:
            score(x)
    """
    assert added_by(build_once.changes, case_of(script))[0].splitlines() == [
        "import functools",
        "@functools.lru_cache(maxsize=1)",
        "def load_model_once():",
        'return keras.models.load_model("a.keras")',
        "model = load_model_once()",
    ]
    assert not added_by(build_once.changes, case_of(script.replace('"a.keras"', "x.path")))


STEP = """
    import tensorflow as tf
    @tf.function
    def step(x, count, training):
        return x * 0.9**count
    for count in range(9):
        step(x, count, training=True)  # leaks
"""


def test_a_changing_number_is_passed_as_a_tensor():
    case = traced(STEP, *({"x": "float32[4]", "count": count, "training": "True"} for count in "12"))
    assert added_by(dynamic.changes, case)[0] == "step(x, tf.constant(count, dtype=tf.float32), training=True)"


def test_changing_shapes_reduce_retracing():
    case = traced(STEP, *({"x": f"float32[{size}]", "count": "1"} for size in (3, 4)))
    assert added_by(dynamic.changes, case) == ["@tf.function(reduce_retracing=True)"]


def test_a_factory_that_is_given_the_same_values_is_called_once():
    script = """
        import jax
        def make_step(model):
            return jax.jit(lambda w: model.apply(w))
        for epoch in range(9):
            step = make_step(model)
            w = step(w)  # leaks
    """
    assert "step = make_step(model)\nfor epoch" in changed(build_once, script)[0]


def test_a_helper_that_reads_the_batch_moves_into_the_compiled_function():
    script = """
        import jax
        for batch in batches:
            def loss(w):
                return (w @ batch).sum()
            @jax.jit
            def step(w):
                return w - jax.grad(loss)(w)
            w = step(w)  # leaks
    """
    assert changed(closures, script)[0].endswith(
        "def step(w, batch):\n    def loss(w):\n        return (w @ batch).sum()\n    return w - jax.grad(loss)(w)\n\n"
        "for batch in batches:\n    w = step(w, batch=batch)\n"
    )


def test_a_function_that_reads_an_attribute_which_gets_new_values_is_not_compiled_once():
    script = """
        import jax
        class Agent:
            def act(self, x):
                self.rate *= 0.9
                return jax.jit(lambda x: x * self.rate)(x)  # leaks
        for x in xs:
            agent.act(x)
    """
    assert changed(build_once, script) == changed(closures, script) == []
