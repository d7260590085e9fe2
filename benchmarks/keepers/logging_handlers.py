# keeper = "Logger.handlers"
# remedies = ["once", "remove"]
# cases = ["named", "root"]
import io
import logging
import sys

import leakrepro

logger = logging.getLogger(None if "root" in sys.argv else "training")
for step in range(300):
    if step == 0 or "once" not in sys.argv:
        handler = logging.StreamHandler(io.StringIO())
        logger.addHandler(handler)
    logger.warning("%1000d", step)
    if "remove" in sys.argv:
        logger.removeHandler(handler)
        handler.close()
    leakrepro.step()
