# keeper = "Event._waiters"
# remedies = ["cancel", "reuse"]
# cases = ["event", "queue"]
import asyncio
import sys

import leakrepro


async def main():
    wait = asyncio.Queue().get if "queue" in sys.argv else asyncio.Event().wait
    stopping = asyncio.create_task(wait())
    for _ in range(300):
        for _ in range(100):
            if "reuse" not in sys.argv:
                stopping = asyncio.create_task(wait())
            await asyncio.wait([stopping, asyncio.create_task(asyncio.sleep(0))], return_when=asyncio.FIRST_COMPLETED)
            if "cancel" in sys.argv:
                stopping.cancel()
        leakrepro.step()


asyncio.run(main())
