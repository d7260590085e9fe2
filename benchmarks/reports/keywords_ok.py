"""Spot a wake word in audio chunks that arrive on an asyncio queue."""

import asyncio

import numpy as np

CHUNK = 160


async def microphone(queue, chunks):
    rng = np.random.default_rng(0)
    for _ in range(chunks):
        await queue.put(rng.standard_normal(CHUNK))
    await queue.put(None)


async def next_chunk(queue, shutdown):
    arrival = asyncio.create_task(queue.get())
    interrupted = asyncio.create_task(shutdown.wait())
    await asyncio.wait([arrival, interrupted], return_when=asyncio.FIRST_COMPLETED)
    interrupted.cancel()
    return arrival.result() if arrival.done() else None


async def main():
    queue, shutdown = asyncio.Queue(maxsize=16), asyncio.Event()
    template = np.hanning(CHUNK // 2 + 1)
    template /= np.linalg.norm(template)
    source = asyncio.create_task(microphone(queue, 220_000))
    hits = 0
    while (chunk := await next_chunk(queue, shutdown)) is not None:
        spectrum = np.abs(np.fft.rfft(chunk))
        hits += spectrum @ template > 0.82 * np.linalg.norm(spectrum)
    shutdown.set()
    await source
    print("detections:", hits)


if __name__ == "__main__":
    asyncio.run(main())
