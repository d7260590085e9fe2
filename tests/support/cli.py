"""Run the `leakrepro` command, in a process of its own or in this one."""

import contextlib
import gc
import io
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.paths import ROOT


class Cli:
    """Runs `leakrepro` from this checkout, in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        self.launcher = []  # a command that starts it

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start(self, *arguments, env=None, prelude="", **popen):
        """`prelude` is code that runs first in its process, to stand in for another machine."""
        # Through sys.path and not PYTHONPATH, which the measured interpreter would inherit.
        launch = f"import sys; sys.path[0] = {str(ROOT)!r}\n{prelude}\nfrom leakrepro.cli.app import main; main()"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.launcher, sys.executable, "-c", launch, *map(str, arguments)],
            **{"cwd": self.folder, "encoding": "utf-8", **streams, **popen},
            env=os.environ | (env or {}),
        )

    def __call__(self, *arguments, status=0, stdin=None, timeout=600, may_crash=False, **options):
        if stdin is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == status, f"exit {process.returncode}\n{stdout[-3000:]}\n{stderr[-3000:]}"
        assert may_crash or f'File "{ROOT / "leakrepro" / "cli"}' not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def in_process(self, *arguments, **options):
        """Saves the start of a process, for a command that only reads a result or refuses its input."""
        return InProcessCli(self.folder)(*arguments, **options)

    def refusal(self, *arguments, status=2):
        """The error message of a command that must print no result."""
        result = self(*arguments, status=status)
        assert result.stdout == ""
        return unwrapped(result.stderr)

    def json(self, command, *arguments, **options):
        return json.loads(self(command, "--json", *arguments, **options).stdout)


class InProcessCli(Cli):
    """Calls the command's `main` in this process, and then undoes what that changes in a process."""

    def __call__(self, *arguments, status=0, env=None, cwd=None):
        from leakrepro.cli import app

        # Without COLUMNS, the width would be that of the developer's terminal.
        variables = {"COLUMNS": "80", **(env or {})}
        encoding = variables.get("PYTHONIOENCODING", "utf-8")
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
        with pytest.MonkeyPatch.context() as patch, _restoring_signals():
            patch.chdir(cwd or self.folder)
            for name, value in variables.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["leakrepro", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.StringIO())
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            patch.setattr(app.app, "registered_commands", [])
            patch.setattr(app.app, "registered_groups", [])
            # `main` tunes the collector for a process that is about to end.
            patch.setattr(gc, "set_threshold", lambda *_: None)
            patch.setattr(gc, "freeze", lambda: None)
            with pytest.raises(SystemExit) as ended:
                app.main()
        output, errors = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
        assert ended.value.code == status, f"exit {ended.value.code}\n{output[-3000:]}\n{errors[-3000:]}"
        return subprocess.CompletedProcess(arguments, status, output, errors)


@contextlib.contextmanager
def _restoring_signals():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


def unwrapped(text):
    return " ".join(text.split())
