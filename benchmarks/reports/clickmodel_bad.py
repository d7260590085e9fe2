import numpy as np
from prefetch_generator import BackgroundGenerator
from sklearn.linear_model import SGDClassifier

STEPS_PER_EPOCH = 12
direction = np.random.default_rng(0).normal(size=100)


def batches(seed, count=500):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        x = rng.normal(size=(512, 100))
        yield x, (x @ direction + rng.normal(size=512) > 0).astype(int)


def run_epoch(model, epoch):
    loader = BackgroundGenerator(batches(epoch), max_prefetch=2)
    for step, (x, y) in enumerate(loader, 1):
        model.partial_fit(x, y, classes=[0, 1])
        if step > STEPS_PER_EPOCH:
            break


model = SGDClassifier(loss="log_loss", random_state=0)
x_val, y_val = next(batches(10_000))
for epoch in range(180):
    run_epoch(model, epoch)
    if epoch % 30 == 0:
        print(epoch, model.score(x_val, y_val))
