"""Simulate federated averaging with server momentum over clients with skewed labels."""

import argparse
import logging
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

logger = logging.getLogger("fedavg")
NUM_CLASSES = 10
NUM_FEATURES = 96


class Classifier(nn.Module):
    hidden: int = 256

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(self.hidden)(x))
        x = nn.relu(nn.Dense(self.hidden)(x))
        return nn.Dense(NUM_CLASSES)(x)


@dataclass
class Client:
    x: np.ndarray
    y: np.ndarray

    def batches(self, rng, steps, batch_size):
        index = rng.integers(len(self.y), size=(steps, batch_size))
        return self.x[index], self.y[index]


@dataclass
class RoundResult:
    number: int
    loss: float
    update: Any
    participants: list = field(default_factory=list)


def make_client(rng, prototypes, size, concentration):
    mixture = rng.dirichlet(np.full(NUM_CLASSES, concentration))
    y = rng.choice(NUM_CLASSES, size=size, p=mixture)
    x = prototypes[y] + rng.normal(size=(size, NUM_FEATURES))
    return Client(x.astype(np.float32), y.astype(np.int32))


def make_cohort_update(model, lr):
    def loss_fn(params, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()

    def sgd_step(params, batch):
        loss, grads = jax.value_and_grad(loss_fn)(params, *batch)
        return jax.tree.map(lambda p, g: p - lr * g, params, grads), loss

    def local_update(params, xs, ys):
        trained, losses = jax.lax.scan(sgd_step, params, (xs, ys))
        return jax.tree.map(jnp.subtract, params, trained), losses.mean()

    @jax.jit
    def cohort_update(params, xs, ys, weights):
        deltas, losses = jax.vmap(local_update, in_axes=(None, 0, 0))(params, xs, ys)
        return jax.tree.map(lambda d: jnp.tensordot(weights, d, 1), deltas), weights @ losses

    return cohort_update


class Server:
    def __init__(self, model, clients, args):
        self.clients = clients
        self.args = args
        self.rng = np.random.default_rng(args.seed)
        self.params = model.init(jax.random.key(args.seed), jnp.zeros((1, NUM_FEATURES)))
        self.tx = optax.sgd(args.server_lr, momentum=0.8)
        self.opt_state = self.tx.init(self.params)
        self.cohort_update = make_cohort_update(model, args.client_lr)
        self.predict = jax.jit(model.apply)
        self.rounds = []

    def run_round(self):
        args = self.args
        chosen = self.rng.choice(len(self.clients), args.cohort, replace=False).tolist()
        xs, ys = zip(*(self.clients[i].batches(self.rng, args.local_steps, args.batch_size) for i in chosen))
        sizes = np.array([len(self.clients[i].y) for i in chosen], np.float32)
        delta, loss = self.cohort_update(self.params, np.stack(xs), np.stack(ys), sizes / sizes.sum())
        update, self.opt_state = self.tx.update(delta, self.opt_state)
        self.params = optax.apply_updates(self.params, update)
        result = RoundResult(len(self.rounds) + 1, float(loss), update, chosen)
        self.rounds.append(result)
        return result

    def coverage(self):
        return len({i for result in self.rounds for i in result.participants}) / len(self.clients)

    def recent_loss(self, window=20):
        return np.mean([result.loss for result in self.rounds[-window:]])

    def accuracy(self, client):
        return float((self.predict(self.params, client.x).argmax(-1) == client.y).mean())


def tree_norm(tree):
    return float(np.sqrt(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(tree))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=280)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--cohort", type=int, default=4)
    parser.add_argument("--local-steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=20)
    parser.add_argument("--client-lr", type=float, default=0.02)
    parser.add_argument("--server-lr", type=float, default=0.5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.basicConfig(format="%(name)s: %(message)s")
    logger.setLevel(logging.INFO)

    rng = np.random.default_rng(args.seed)
    prototypes = 0.3 * rng.normal(size=(NUM_CLASSES, NUM_FEATURES))
    clients = [make_client(rng, prototypes, rng.integers(60, 200), 0.3) for _ in range(args.clients)]
    holdout = make_client(rng, prototypes, 1000, 100.0)
    server = Server(Classifier(), clients, args)

    for _ in range(args.rounds):
        result = server.run_round()
        if result.number % 40 == 0:
            logger.info(
                "round %d loss %.3f step size %.3f accuracy %.3f coverage %.2f",
                result.number,
                server.recent_loss(),
                tree_norm(result.update),
                server.accuracy(holdout),
                server.coverage(),
            )


if __name__ == "__main__":
    main()
