# keeper = "Gcf.figs"
# remedies = ["close"]
import io
import sys

import matplotlib.pyplot as plt

import leakrepro

plt.switch_backend("agg")
for _ in range(100):
    figure = plt.figure()
    plt.plot([0, 1])
    figure.savefig(io.BytesIO(), format="raw")
    if "close" in sys.argv:
        plt.close(figure)
    leakrepro.step()
