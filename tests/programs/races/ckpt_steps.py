import numpy as np

rng = np.random.default_rng(0)
weights = {f"layer{i}": rng.random((100, 100)) for i in range(200)}
for step in range(1000):
    for w in weights.values():
        w *= 0.999
    if step % 50 == 0:
        np.savez_compressed("ckpt.npz", **weights)
