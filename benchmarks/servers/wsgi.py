"""Does almost nothing, so that the probe's share of a request is as large as it can be."""

from flask import Flask

app = Flask(__name__)


@app.get("/items/<int:number>")
def item(number):
    return str(number)
