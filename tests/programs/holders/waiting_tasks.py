import asyncio


async def main():
    closed = asyncio.Event()
    for _step in range(2000):
        for _ in range(10):
            task = asyncio.ensure_future(closed.wait())  # here
        await asyncio.sleep(0.001)
    return task


asyncio.run(main())
