"""Does almost nothing, so that the probe's share of a request is as large as it can be."""

from fastapi import FastAPI

app = FastAPI()


@app.get("/items/{number}")
async def item(number: int):
    return number
