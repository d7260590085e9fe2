"""A server's throughput under `watch`, against its own. The target is to lose at most 3%.

Three copies listen on the loopback address: two alone, whose difference is the noise, and one watched. They get short
bursts in turn, in a random order. While another copy has its burst, the watched one and its supervisor are stopped, so
that only the watched copy pays for the supervisor.
"""

import argparse
import contextlib
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from support import LEAKREPRO, ROOT

SERVERS = {
    "uvicorn": "-m uvicorn asgi:app --no-access-log --log-level error --fd {}",
    "gunicorn": "-m gunicorn wsgi:app --workers 2 --log-level error --bind fd://{}",
}
REQUEST = b"GET /items/7 HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
AT_ONCE = 4


@contextlib.contextmanager
def serving(server, prefix, home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [*prefix, sys.executable, *SERVERS[server].format(listener.fileno()).split()]
        with subprocess.Popen(
            command,
            cwd=ROOT / "benchmarks" / "servers",
            env=os.environ | {"LEAKREPRO_HOME": home, "PYTHONPATH": str(ROOT)},
            pass_fds=[listener.fileno()],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                yield process.pid, listener.getsockname()
            finally:
                os.killpg(process.pid, signal.SIGCONT)
                process.send_signal(signal.SIGINT)


def burst(address, seconds):
    """Requests a second."""
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        connections = [socket.create_connection(address, timeout=60) for _ in range(AT_ONCE)]
        for connection in connections:
            connection.sendall(REQUEST)
        for connection in connections:
            with connection, connection.makefile("rb") as response:
                if not response.read().startswith(b"HTTP/1.1 200"):
                    sys.exit("A request failed.")
        count += AT_ONCE
    return count / (time.perf_counter() - began)


def measure(server, rounds, seconds):
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        prefixes = {"alone": [], "alone again": [], "watched": [*LEAKREPRO, "watch", "--"]}
        copies = {name: stack.enter_context(serving(server, prefix, home)) for name, prefix in prefixes.items()}
        for _, address in copies.values():
            burst(address, 0.01)
            burst(address, 1)
        rates = {name: [] for name in copies}
        for _ in range(rounds):
            for name in random.sample(list(copies), len(copies)):
                for other, (group, _) in copies.items():
                    os.killpg(group, signal.SIGCONT if other == name else signal.SIGSTOP)
                burst(copies[name][1], seconds / 4)  # timers that came due while it was stopped fire now
                rates[name].append(burst(copies[name][1], seconds))
    print(f"{server}: {statistics.median(rates['alone']):,.0f} requests a second alone")
    for name in ("alone again", "watched"):
        changes = np.divide(rates[name], rates["alone"]) - 1
        medians = np.median(np.random.default_rng(0).choice(changes, (2000, len(changes))), axis=1)
        low, high = np.percentile(medians, [2.5, 97.5])
        print(f"  {name}: {np.median(changes):+.1%} (95% interval {low:+.1%} to {high:+.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", choices=SERVERS, action="append")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=0.2, help="of one burst")
    options = parser.parse_args()
    for server in options.server or SERVERS:
        measure(server, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
