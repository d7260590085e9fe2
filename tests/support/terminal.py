"""Run the command on a terminal of its own."""

import contextlib
import fcntl
import os
import pty
import select
import termios


def on_a_terminal(cli, *arguments, env=None, react=None, prelude=""):
    """All that the command writes to a terminal of its own. `react` is given that so far, and may return keys."""
    ours, theirs = pty.openpty()

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", **(env or {})}
    screen = b""
    with (
        cli.start(*arguments, env=env, prelude=prelude, preexec_fn=take_terminal, **streams),
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while select.select([terminal], [], [], 120)[0]:
                screen += terminal.read(65536)
                terminal.write((react and react(screen)) or b"")
    return screen.decode()
