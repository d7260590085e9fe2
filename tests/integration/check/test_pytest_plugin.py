"""The fixture, in a pytest of its own."""

import pytest

from tests.support import KEEPER, unwrapped
from tests.support.inner_pytest import run_pytest


def test_it_imports_nothing_until_it_is_used(cli):
    tests = """
        import sys

        def test_unused():
            ours = {name for name in sys.modules if name.startswith("leakrepro")}
            assert ours == {"leakrepro", "leakrepro.pytest_plugin"}
            assert not {"numpy", "msgspec", "rich", "psutil", "cloudpickle"} & set(sys.modules)
    """
    assert run_pytest(cli, tests) == {"test_unused": None}


def test_functions_and_scenarios(cli):
    cli.write("toy.py", KEEPER)
    tests = """
        import logging
        import threading

        HISTORY = []

        def remember(size):
            HISTORY.append(bytearray(size))

        def test_healthy(assert_no_leak):
            weights = bytearray(1 << 20)
            def step(index):
                weights[index] = 1
                logging.getLogger().warning("x" * 4000)  # pytest would keep each of these
            assert assert_no_leak(step).verdict.label == "stable"
            assert not any(weights)

        def test_leaking(assert_no_leak):
            assert_no_leak(lambda: remember(8192))

        def test_runaway(assert_no_leak):
            assert_no_leak(lambda: HISTORY.append(b"x" * (4 << 20)), memory_limit="100MiB")

        def test_scenario(assert_no_leak):
            assert_no_leak("toy.py", knobs={"kib": 0}, max_peak="1G")

        def build():
            lock = threading.Lock()
            return lambda: lock.locked()

        def test_unsendable(assert_no_leak):
            assert_no_leak(build())

        def test_setup(assert_no_leak):
            assert_no_leak(setup=build)

        def test_setup_as_the_step(assert_no_leak):
            assert_no_leak(build)

        def test_generator(assert_no_leak):
            assert_no_leak(lambda: (remember(1 << 20) for _ in range(9)))

        def test_crash(assert_no_leak):
            assert_no_leak(lambda: 1 / 0)

        def test_typo(assert_no_leak):
            assert_no_leak(print, max_peek="1G")
    """
    results = run_pytest(cli, tests, "--import-mode=importlib")
    assert [name for name, failure in results.items() if not failure] == ["test_healthy", "test_scenario", "test_setup"]
    assert "Expected no leak, but it leaks 8." in results["test_leaking"]
    assert "Stopped at the memory limit of 100 MiB" in results["test_runaway"]
    assert "pass that function as setup=" in results["test_unsendable"]
    assert "pass this one as setup=" in results["test_setup_as_the_step"]
    assert "never ran" in results["test_generator"]
    assert "ZeroDivisionError" in results["test_crash"]
    assert "Did you mean max-peak?" in results["test_typo"]


@pytest.mark.framework
def test_a_closure_over_a_torch_model(cli):
    pytest.importorskip("torch")
    tests = """
        import pytest
        import torch

        @pytest.mark.parametrize("keep", [float, torch.clone], ids=["number", "graph"])
        def test_training(assert_no_leak, keep):
            model, losses = torch.nn.Linear(256, 1), []

            def step():
                losses.append(keep(model(torch.rand(256, 256)).mean()))

            assert_no_leak(step, memory_limit="2G")
    """
    results = run_pytest(cli, tests)
    assert results["test_training[number]"] is None
    assert "Expected no leak, but it leaks 2" in results["test_training[graph]"]


def test_a_function_is_measured_in_the_environment_that_it_asks_for(cli, index):
    index.publish("packaging", "0.1", "2020-01-01", "kept = []\ndef step(): kept.append(bytearray(200_000))")
    tests = """
        def step():
            import packaging
            assert packaging.__version__ == "0.1"
            packaging.step()

        def test_with(assert_no_leak):
            assert_no_leak(step, memory_limit="1GiB", **{"with": ["packaging==0.1"]})

        def test_isolated(assert_no_leak):
            assert_no_leak(step, isolated=True)

        def test_explained(assert_no_leak):
            assert_no_leak(step, memory_limit="1GiB", with_="packaging==0.1", explain=True)

        def test_tolerance(assert_no_leak):
            assert_no_leak(step, tolerance="5%")
    """
    failures = run_pytest(cli, tests)
    assert "Expected no leak" in failures["test_with"]
    assert "Holder packaging.kept" in unwrapped((cli.folder / "results.xml").read_text())
    assert "isolated cannot apply" in failures["test_isolated"]
    assert "a test has none" in failures["test_tolerance"]
