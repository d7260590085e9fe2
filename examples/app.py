"""A prediction service that leaks, because its cache has no limit."""

import numpy as np
from fastapi import FastAPI

app = FastAPI()
cache = {}


@app.get("/predict/{name}")
async def predict(name: str):
    if name not in cache:
        cache[name] = np.random.default_rng().random(16384)
    return {"score": cache[name].mean()}
