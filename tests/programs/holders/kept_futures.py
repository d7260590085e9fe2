"""Each future keeps its result after that has been used."""

import time
from concurrent.futures import ThreadPoolExecutor, as_completed


def read(hour):
    time.sleep(0.008)
    return bytes([hour % 256]) * 262144


total = 0
with ThreadPoolExecutor(1) as pool:
    jobs = [pool.submit(read, hour) for hour in range(400)]  # here
    for job in as_completed(jobs):
        total += len(job.result())
