# keeper = "Queue.queue"
# remedies = ["maxsize", "drop"]
# cases = ["queue", "asyncio"]
import asyncio
import queue
import sys

import leakrepro

is_async = "asyncio" in sys.argv
frames = (asyncio if is_async else queue).Queue(8 if {"maxsize", "drop"} & {*sys.argv} else 0)


async def consume():
    while True:
        await asyncio.sleep(0.012)
        if not frames.empty():
            frames.get_nowait()


async def main():
    consumer = asyncio.create_task(consume())
    for step in range(300):
        if "drop" in sys.argv and frames.full():
            frames.get_nowait()
        frame = bytes([step % 256]) * 2**18
        await (frames.put(frame) if is_async else asyncio.to_thread(frames.put, frame))
        await asyncio.sleep(0.003)
        leakrepro.step()
    consumer.cancel()


asyncio.run(main())
