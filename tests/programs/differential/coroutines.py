"""asyncio, with an asynchronous generator that is closed at the end and a task that is cancelled."""

import asyncio


async def requests(count):
    try:
        for number in range(count):
            await asyncio.sleep(0.002)
            yield number
    finally:
        print("closed")


async def main():
    cache, total = {}, 0
    idle = asyncio.ensure_future(asyncio.sleep(60))
    async for number in requests(10**6):
        total += 1
        cache[number] = bytearray(100_000)
        if total == 200:
            break
    idle.cancel()
    print(total, len(cache), await asyncio.gather(idle, return_exceptions=True))


asyncio.run(main())
