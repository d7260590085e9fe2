"""Real servers, on the loopback address, with requests as their steps."""

import contextlib
import http.client
import json
import signal
import socket
import sys
import time

import pytest

from tests.support import unwrapped
from tests.support.waiting import wait_until

KIB = 1024
FASTAPI = """
    import os
    from fastapi import FastAPI

    app, cache, leaks = FastAPI(), {}, os.environ["LEAKS"] == "yes"

    @app.get("/predict/{name}")
    def predict(name: str):
        cache[name if leaks else 0] = bytearray(128 << 10)
        return 1

    @app.get("/health")
    async def health():
        return "x" * 20_000
"""
FLASK = """
    import os
    from flask import Flask

    app, cache, leaks = Flask(__name__), {}, os.environ["LEAKS"] == "yes"

    @app.get("/predict/<name>")
    def predict(name):
        cache[name if leaks else 0] = bytearray(128 << 10)
        return "1"

    @app.get("/health")
    def health():
        return "x" * 20_000
"""
STANDARD = """
    import http.server, socket, sys, threading, time

    cache = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/predict/"):
                cache[self.path] = bytearray(128 << 10)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=int(sys.argv[1]))
"""
UVICORN = ("-m", "uvicorn", "app:app", "--no-access-log", "--fd", "{}")
GUNICORN = ("-m", "gunicorn", "app:app", "--workers", "2", "--bind", "fd://{}")


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", path, headers={"Authorization": "private"})
        response = connection.getresponse()
        response.read()
        assert response.status == 200


def watch_server(cli, source, command, pairs, *options, leaks=True, stops_itself=False, until=None):
    """It is given a socket that listens already, so there is no race for a port, and no wait for it to start."""
    cli.write("app.py", source)
    with socket.create_server(("127.0.0.1", 0)) as listener, (cli.folder / "said").open("w") as said:
        words = [word.format(listener.fileno()) for word in command]
        watch = ("watch", "--memory-limit", "2GiB", "--out", "run.json", *options, "--", sys.executable, *words)
        streams = {"stdout": said, "stderr": said, "pass_fds": [listener.fileno()]}
        with cli.start(*watch, env={"LEAKS": "yes" if leaks else "no"}, **streams) as process:
            try:
                for number in range(pairs):
                    get(listener.getsockname()[1], f"/predict/private{number}?token=private")
                    get(listener.getsockname()[1], "/health")
                    time.sleep(0.004)
                if until:
                    wait_until((cli.folder / until).exists)
                if not stops_itself:
                    time.sleep(1)  # idle
                    process.send_signal(signal.SIGINT)
                process.wait(120)
            finally:
                process.kill()
    text = (cli.folder / "run.json").read_text()
    assert "private0" not in text
    assert "token" not in json.dumps(json.loads(text)["server"])
    return json.loads(text), unwrapped((cli.folder / "said").read_text())


def test_under_uvicorn_the_route_the_holder_and_the_handlers_line_are_named(cli):
    record, said = watch_server(cli, FASTAPI, UVICORN, 200, "--explain")
    verdict, diagnosis = record["verdict"], record["diagnosis"]
    assert (record["step_source"], record["steps"], verdict["label"]) == ("requests", 400, "leak")
    assert verdict["bytes_per_step"] == pytest.approx(64 * KIB, rel=0.1)
    assert (diagnosis["route"], diagnosis["holder"], diagnosis["line"]) == ("GET /predict/{name}", "app.cache", 8)
    assert diagnosis["route_bytes"] == pytest.approx(128 * KIB, rel=0.2)
    assert [route["pattern"] for route in record["server"]["routes"]] == ["GET /predict/{name}", "GET /health"]
    assert "KiB a request" in said


TWO_ROUTES = """
    from fastapi import FastAPI

    app, cache, checks = FastAPI(), {}, []

    def remember(name):
        cache[name] = bytearray(128 << 10)

    @app.get("/predict/{name}")
    def predict(name: str):
        remember(name)

    @app.get("/health")
    def health():
        report = bytearray(32 << 10)
        checks.append(report)
"""


def test_two_routes_that_leak_each_get_their_holder_line_and_fix(cli):
    record, said = watch_server(cli, TWO_ROUTES, UVICORN, 200, "--explain")
    leaks = [record["diagnosis"], *record["diagnosis"]["also"]]
    assert [(leak["route"], leak["holder"], leak["line"]) for leak in leaks] == [
        ("GET /predict/{name}", "app.cache", 6),
        ("GET /health", "app.checks", 15),
    ]
    assert [leak["route_bytes"] for leak in leaks] == pytest.approx([128 * KIB, 32 * KIB], rel=0.25)
    assert all(leak["holder"] in leak["fix"] for leak in leaks)
    assert "Route GET /health" in said


def test_under_gunicorn_each_worker_is_judged_through_its_restarts(cli):
    record, said = watch_server(cli, FLASK, (*GUNICORN, "--max-requests", "150"), 300, "--explain")
    diagnosis = record["diagnosis"]
    assert (record["step_source"], record["verdict"]["label"]) == ("requests", "leak")
    assert (diagnosis["route"], diagnosis["holder"], diagnosis["line"]) == ("GET /predict/<name>", "app.cache", 8)
    leaking = [part for part in record["parts"] if part["verdict"]["label"] == "leak"]
    assert len({part["pid"] for part in leaking}) >= 3
    assert sum(part["steps"] for part in record["parts"] if part["serves"]) <= 600  # the master serves none
    assert all(f"pid {part['pid']}" in said for part in leaking)


@pytest.mark.parametrize(("source", "command"), [(FASTAPI, UVICORN), (FLASK, GUNICORN)], ids=["uvicorn", "gunicorn"])
def test_a_healthy_server_passes(cli, source, command):
    record, _ = watch_server(cli, source, command, 300, leaks=False)
    assert (record["step_source"], record["verdict"]["label"]) == ("requests", "stable")


@pytest.mark.parametrize(
    ("source", "worker", "route"),
    [(FASTAPI, "asgi", "GET /predict/{name}"), (FLASK, "tornado", "GET /predict/<name>")],
    ids=["asgi", "tornado"],
)
def test_gunicorns_workers_with_an_event_loop_count_their_requests(cli, source, worker, route):
    command = ("-m", "gunicorn", "app:app", "--worker-class", worker, "--bind", "fd://{}")
    record, _ = watch_server(cli, source, command, 80, "--steps", "160", stops_itself=True)
    assert (record["step_source"], record["steps"], record["verdict"]["label"]) == ("requests", 160, "leak")
    assert record["diagnosis"]["route"] == route


def test_the_standard_server_has_its_paths_masked_and_is_stopped_by_steps(cli):
    source = STANDARD + "    server.serve_forever()"
    record, _ = watch_server(cli, source, ("app.py", "{}"), 60, "--steps", "120", stops_itself=True)
    assert (record["outcome"], record["steps"], record["verdict"]["label"]) == ("completed", 120, "leak")
    assert record["diagnosis"]["route"] == "GET /predict/*"


def test_a_training_job_that_serves_its_metrics_is_not_a_server(cli):
    training = """
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for step in range(10**9):
        time.sleep(0.005)
        if step == 300:
            open("trained", "w").close()
    """
    record, _ = watch_server(cli, STANDARD + training, ("app.py", "{}"), 20, until="trained")
    assert (record["step_source"], record["server"]) == ("loop", None)
