# keeper = "ThreadPoolExecutor._work_queue"
# remedies = ["wait"]
# cases = ["threads", "processes"]
import sys
import time
from concurrent import futures

import leakrepro


def save(image):
    time.sleep(0.012)


if __name__ == "__main__":
    executor = (futures.ProcessPoolExecutor if "processes" in sys.argv else futures.ThreadPoolExecutor)(1)
    running = set()
    for step in range(300):
        future = executor.submit(save, bytes([step % 256]) * 2**18)
        if "wait" in sys.argv:
            running.add(future)
            if len(running) >= 4:
                running = futures.wait(running, return_when=futures.FIRST_COMPLETED).not_done
        time.sleep(0.004)
        leakrepro.step()
    executor.shutdown(cancel_futures=True)
