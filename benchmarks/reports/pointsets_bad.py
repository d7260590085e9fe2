import jax
import numpy as np

rng = np.random.default_rng(0)
weights = rng.normal(0, 0.5, (3, 32)).astype("float32")


def next_cloud():
    points = rng.standard_normal((rng.integers(500, 5000), 3), dtype="float32")
    points[:, 2] *= rng.uniform(0.5, 2)
    return points


@jax.jit
def describe(weights, points):
    return jax.nn.relu(points @ weights).mean(axis=0)


reference = np.asarray(describe(weights, next_cloud()))
unusual = 0
for scan in range(120):
    cloud = next_cloud()
    descriptor = np.asarray(describe(weights, cloud))
    unusual += np.linalg.norm(descriptor - reference) > 0.5
    if scan % 20 == 0:
        print(f"scan {scan}: {unusual} unusual so far")
