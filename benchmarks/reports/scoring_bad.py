"""Serve fraud scores from an ASGI app and replay a day of traffic through it."""

import asyncio
import time

import httpx
import numpy as np
from prometheus_client import Histogram
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

LATENCY = Histogram("request_seconds", "Time spent on a request", ["method", "path"])
WEIGHTS = np.random.default_rng(0).normal(size=16)


async def score(request):
    started = time.perf_counter()
    features = np.cos(np.arange(16) * request.path_params["payment"])
    risk = float(1 / (1 + np.exp(-features @ WEIGHTS)))
    series = LATENCY.labels(request.method, request.url.path)
    series.observe(time.perf_counter() - started)
    return JSONResponse({"risk": risk})


async def main():
    app = Starlette(routes=[Route("/payments/{payment:int}/risk", score)])
    flagged = 0
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app=app), base_url="http://testserver") as client:
        for payment in range(40000):
            response = await client.get(f"/payments/{payment}/risk")
            flagged += response.json()["risk"] > 0.9
    print("flagged:", flagged)


if __name__ == "__main__":
    asyncio.run(main())
