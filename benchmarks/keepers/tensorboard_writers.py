# keeper = "_AsyncWriterThread"
# remedies = ["once", "close"]
# cases = ["tensorboard", "tensorboardX"]
# needs = ["tensorboard", "tensorboardX"]
import sys
import tempfile
import time

import leakrepro

if "tensorboardX" in sys.argv:
    from tensorboardX import SummaryWriter
else:
    from torch.utils.tensorboard import SummaryWriter

with tempfile.TemporaryDirectory() as folder:
    for step in range(60):
        if step == 0 or "once" not in sys.argv:
            writer = SummaryWriter(f"{folder}/{step}")
        writer.add_scalar("loss", 1.0, step)
        if "close" in sys.argv:
            writer.close()
        time.sleep(0.02)
        leakrepro.step()
