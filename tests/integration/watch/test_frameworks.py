"""`watch` on the real libraries."""

import sys

import pytest

from leakrepro.units import KIB
from tests.support import unwrapped
from tests.support.distributed import leaking_on, torchrun
from tests.support.watching import assert_leaks, watch

pytestmark = pytest.mark.framework
PYTHON = sys.executable


def test_counts_one_optimizer_of_two_and_stops_on_it(cli):
    cli.write(
        "gan.py",
        """
        import time, torch
        models = [torch.nn.Linear(8, 8) for _ in range(2)]
        optimizers = [torch.optim.Adam(model.parameters()) for model in models]
        kept = []
        for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(9999, 8))):
            for model, optimizer in zip(models, optimizers):
                model(batch).sum().backward()
                optimizer.step()
            kept.append(torch.ones(2048))
            time.sleep(0.002)
        """,
    )
    record = watch(cli, PYTHON, "gan.py", options=["--steps", 400])
    assert (record["step_source"], record["steps"]) == ("optimizer", 400)
    assert_leaks(record, 8.5 * KIB)


def test_a_leak_in_the_evaluation_after_training_is_found(cli):
    cli.write(
        "evaluate.py",
        """
        import time, torch
        model = torch.nn.Linear(8, 50 * 1024)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(100):
            model(torch.ones(8)).sum().backward()
            optimizer.step()
        logits = []
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(torch.ones(200, 8)):
                logits.append(model(batch))
                time.sleep(0.003)
        """,
    )
    record = watch(cli, PYTHON, "evaluate.py")
    assert record["step_source"] == "batches"
    parts = [(part["role"], part["steps"], part["decides"]) for part in record["parts"]]
    assert parts == [("main", 100, False), ("later", record["steps"], True)]
    assert_leaks(record)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_shows_that_the_loader_worker_grows(cli, start_method):
    cli.write(
        "loader.py",
        f"""
        import time, torch
        class Cached(torch.utils.data.Dataset):
            cache = {{}}
            def __len__(self):
                return 400
            def __getitem__(self, index):
                self.cache[index] = b"x" * (1 << 20)
                time.sleep(0.015)
                return torch.ones(8)
        if __name__ == "__main__":
            model = torch.nn.Linear(8, 1)
            optimizer = torch.optim.SGD(model.parameters())
            for batch in torch.utils.data.DataLoader(Cached(), num_workers=1, multiprocessing_context="{start_method}"):
                model(batch).sum().backward()
                optimizer.step()
        """,
    )
    record = watch(cli, PYTHON, "loader.py")
    assert (record["steps"], record["verdict"]["label"], record["verdict"]["layer"]) == (400, "leak", "tree")
    (leaking,) = (pid for pid, verdict in record["process_verdicts"].items() if verdict["label"] == "leak")
    assert [process["parent"] for process in record["processes"] if process["pid"] == int(leaking)] == [record["pid"]]


def test_names_the_rank_that_leaks_under_torchrun(cli):
    cli.write("ddp.py", leaking_on(rank=1, bytes_per_step=32 * KIB))
    options = ["--out", "r.json", "--env", "GLOO_SOCKET_IFNAME=lo"]
    record = watch(cli, *torchrun(), "--nproc-per-node=2", "ddp.py", options=options)
    assert_leaks(record, 32 * KIB)
    by_rank = {p["rank"]: record["process_verdicts"][str(p["pid"])]["label"] for p in record["processes"]}
    assert (by_rank[0], by_rank[1]) == ("stable", "leak")
    assert f"rank 1 (pid {record['pid']}): leak" in unwrapped(cli.in_process("show", "r.json").stdout)


def test_counts_keras_batches(cli):
    cli.write(
        "fit.py",
        """
        import keras, numpy
        kept = []
        keep = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: kept.append(b"x" * (200 << 10)))
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(numpy.ones((4000, 4)), numpy.ones(4000), batch_size=8, callbacks=[keep], verbose=0)
        """,
    )
    record = watch(cli, PYTHON, "fit.py")
    assert (record["step_source"], record["steps"]) == ("keras", 500)
    assert_leaks(record)


def test_follows_compilations_in_a_jax_loop(cli):
    cli.write(
        "shapes.py",
        """
        import jax, numpy
        step = jax.jit(lambda x: jax.numpy.tanh(x @ x.T).sum())
        for length in range(10, 50):
            float(step(numpy.ones((length, 8))))
        """,
    )
    record = watch(cli, PYTHON, "shapes.py")
    assert (record["steps"], record["verdict"]["label"], record["diagnosis"]["cause"]) == (40, "leak", "recompilation")


def test_a_transformers_trainer_run(cli):
    cli.write(
        "trainer.py",
        """
        import torch, transformers
        config = transformers.BertConfig(
            vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
        )
        kept = []
        class Keep(transformers.TrainerCallback):
            def on_step_end(self, *arguments, **keywords):
                kept.append(torch.ones(50 * 1024))
        transformers.Trainer(
            model=transformers.BertForSequenceClassification(config),
            args=transformers.TrainingArguments("out", max_steps=150, report_to=[], save_strategy="no", use_cpu=True),
            train_dataset=[{"input_ids": torch.ones(8, dtype=torch.long), "labels": 0}] * 400,
            callbacks=[Keep()],
        ).train()
        """,
    )
    record = watch(cli, PYTHON, "trainer.py", options=["--env", "HF_HUB_OFFLINE=1", "--env", "USE_TF=0"])
    assert (record["step_source"], record["steps"]) == ("optimizer", 150)
    assert_leaks(record)
