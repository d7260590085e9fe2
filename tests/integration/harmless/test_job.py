"""A watched job is the user's: nothing limits, ends or misreports it. An experiment asks before it kills."""

import itertools
import json
import os
import signal
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from leakrepro.record.model import Settings
from leakrepro.runner.command import Launch, measure_command
from leakrepro.runner.processes import supervisor
from leakrepro.runner.processes.signals import PASSED_SIGNALS
from leakrepro.units import MIB
from tests.support import unwrapped, wait_until
from tests.support.notebooks import write_notebook
from tests.support.terminal import on_a_terminal
from tests.support.waiting import longer_timeouts

PYTHON = sys.executable
TRAIN = ["--", PYTHON, "train.py"]
LIMIT = ["--memory-limit", "1GiB"]
SMALL_MACHINE = """
import psutil
real = psutil.virtual_memory
psutil.virtual_memory = lambda: real()._replace(available=400 << 20)
"""
UNTIL_TOLD = """
    import os, time
    print("started", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
"""


def saved(cli):
    return json.loads((cli.folder / "r.json").read_text())


@pytest.mark.parametrize("command", ["watch", "check"])
def test_a_job_that_fits_in_the_free_memory_finishes(cli, command):
    cli.write("train.py", "import time\ndata = b'x' * (330 << 20)\nfor step in range(100):\n    time.sleep(0.01)\n")
    cli(command, *TRAIN, prelude=SMALL_MACHINE)


def test_watch_sets_no_limit_and_counts_the_time_left_to_the_real_one(cli):
    cli.write(
        "train.py",
        """
        import time
        print(open("/proc/self/oom_score_adj").read(), end="")
        kept = []
        for step in range(100):
            kept.append(b"x" * (1 << 20))
            time.sleep(0.01)
        """,
    )
    result = cli("watch", "--out", "r.json", *TRAIN, prelude=SMALL_MACHINE)
    assert result.stdout == Path("/proc/self/oom_score_adj").read_text()
    assert (saved(cli)["settings"]["memory_limit_bytes"], saved(cli)["available_bytes"]) == (None, 400 * MIB)
    assert saved(cli)["verdict"]["steps_to_limit"] == pytest.approx(290, abs=20)
    assert "fills the 400 MiB available" in unwrapped(result.stderr)


def test_an_experiment_keeps_a_guard(cli):
    cli.write("train.py", "import time\ndata = b'x' * (500 << 20)\ntime.sleep(60)\n")
    record = cli.json("run", *TRAIN, prelude=SMALL_MACHINE)
    assert (record["outcome"], record["settings"]["memory_limit_bytes"]) == ("out-of-memory", 380 * MIB)


@pytest.mark.parametrize("options", [[], ["--explain"], ["--json", *LIMIT]])
@pytest.mark.parametrize("with_guardian", [False, True])
def test_the_job_outlives_leakrepro_with_its_output(cli, options, with_guardian):
    rest = """
    import subprocess, sys
    for step in range(100):
        time.sleep(0.005)
    subprocess.run([sys.executable, "-c", "print('child')"], check=True)
    print("finished")
    """
    cli.write("train.py", UNTIL_TOLD + rest)
    with cli.start("watch", *options, *TRAIN, stderr=subprocess.STDOUT) as process:
        assert process.stdout.readline() == "started\n"
        ours = psutil.Process(process.pid)
        for member in [ours, *(ours.children() if with_guardian else [])]:
            member.kill()
        process.wait()
        (cli.folder / "go").touch()
        assert process.stdout.read() == "child\nfinished\n"


def test_a_notebook_outlives_leakrepro_too(cli):
    write_notebook(cli.folder, textwrap.dedent(UNTIL_TOLD), "print('finished')")
    with cli.start("watch", "train.ipynb") as process:
        assert process.stdout.readline() == "started\n"
        started = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        (cli.folder / "go").touch()
        assert process.stdout.read() == "finished\n"
    wait_until(lambda: not any(member.is_running() and member.status() != psutil.STATUS_ZOMBIE for member in started))


def test_a_fault_in_the_supervisor_spares_the_job_and_its_status(cli):
    cli.write("train.py", "import time\ntime.sleep(1)\nprint('finished')\nexit(7)")
    for broken in (
        "runner.readings.tree import ProcessTree as C; C.read",
        "runner.results.assembly import EndedRun as C; C.measurement",
    ):
        assert cli("watch", *TRAIN, prelude=f"from leakrepro.{broken} = None", status=7, may_crash=True).stdout


UPLOADS = """
    import subprocess, sys, time
    for step in range(60):
        time.sleep(0.01)
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.Popen([sys.executable, "uploader.py"], start_new_session=True, **quiet)
"""


def test_what_the_job_leaves_running_is_left(cli):
    cli.write("train.py", UPLOADS)
    cli.write("uploader.py", UNTIL_TOLD + "    open('uploaded', 'w').close()")
    cli("watch", *TRAIN)
    (cli.folder / "go").touch()
    wait_until((cli.folder / "uploaded").exists)


def test_an_experiment_waits_then_asks_and_waits_again(cli):
    cli.write("train.py", UPLOADS)
    cli.write(
        "uploader.py",
        """
        import signal, time
        def save(*_):
            time.sleep(1)
            open("saved", "w").close()
            exit()
        signal.signal(signal.SIGTERM, save)
        time.sleep(5)
        open("uploaded", "w").close()
        time.sleep(600)
        """,
    )
    cli("check", *LIMIT, *TRAIN)
    assert (cli.folder / "uploaded").exists()
    assert (cli.folder / "saved").exists()


@pytest.mark.parametrize("ending", ["", "time.sleep(600)", "data = b'x' * (400 << 20); time.sleep(600)"])
def test_pythons_resource_tracker_gets_to_clean_up(cli, ending):
    name = f"leakrepro_test_{os.getpid()}"
    cli.write(
        "train.py",
        f"""
        import time
        from multiprocessing import shared_memory
        shared_memory.SharedMemory({name!r}, create=True, size=1 << 20).close()
        open("made", "w").close()
        {ending}
        """,
    )
    for seconds in longer_timeouts(2):
        with cli.start("run", "--memory-limit=200MiB", "--timeout", seconds, *TRAIN) as process:
            process.communicate()
        if (cli.folder / "made").exists():
            break
    assert (cli.folder / "made").exists()
    assert not Path("/dev/shm", name).exists()


@pytest.mark.parametrize("command", ["watch", "run"])
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; true', "sh"]])
def test_a_timeout_lets_it_save(cli, command, wrapper):
    saves = "lambda *_: (time.sleep(1), open('saved', 'w').close(), exit())"
    cli.write(
        "train.py",
        f"""
        import signal, time
        signal.signal(signal.SIGTERM, {saves})
        open("ready", "w").close()
        time.sleep(600)
        """,
    )
    for seconds in longer_timeouts(2):
        cli(command, "--timeout", seconds, "--", *wrapper, PYTHON, "train.py", status=3)
        if (cli.folder / "ready").exists():
            break
    assert (cli.folder / "saved").exists()


def test_an_experiment_that_is_still_saving_after_its_steps_is_not_ended(cli, monkeypatch):
    monkeypatch.setattr(supervisor, "EXIT_SECONDS", 1)
    cli.write(
        "train.py",
        """
        import os, time, leakrepro
        try:
            while True:
                leakrepro.step()
        finally:
            with open("model.pt", "wb", buffering=0) as file:
                for _ in range(40):
                    file.write(bytes(1 << 20))
                    time.sleep(0.1)
            time.sleep(600)
        """,
    )
    settings = Settings(steps=20, device="cpu", seed=None, threads=None, memory_limit_bytes=None)
    launch = Launch([PYTHON, "train.py"], cli.folder, "log", False, None)
    measurement = measure_command(launch, settings, cli.folder / "log", [], None)[0].measurement
    assert (measurement.outcome, (cli.folder / "model.pt").stat().st_size) == ("completed", 40 * MIB)
    assert "so it was ended" in measurement.warnings[-1]


# Prints each signal as it arrives. A line on standard input ends it.
COUNTS_SIGNALS = """
    import os, select, signal, sys
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, lambda *_: None)
    print("ready", flush=True)
    while woken in select.select([woken, 0], [], [], 60)[0]:
        print(*os.read(woken, 999), sep="\\n", flush=True)
    sys.exit(5)
"""
# Python ignores the first two. The third stops leakrepro, as Ctrl-Z has to.
SENT = sorted(PASSED_SIGNALS - {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTSTP})
WAYS = itertools.cycle([os.kill, os.killpg])


def to_each_process(pid, number):
    """As Slurm and systemd do."""
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        process.send_signal(number)


def in_turn(pid, number):
    next(WAYS)(pid, number)


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_each_process, in_turn])
def test_every_signal_arrives_once_however_many(cli, send):
    cli.write("train.py", COUNTS_SIGNALS)
    with cli.start("watch", *TRAIN, start_new_session=True, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        for number in [*SENT, *[signal.SIGTERM] * 4, *[signal.SIGHUP] * 4, *[signal.SIGINT] * 4]:
            send(process.pid, number)
            assert process.stdout.readline() == f"{int(number)}\n"
            time.sleep(0.15 * (number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)))  # or the kernel merges two
        time.sleep(0.5)
        assert process.communicate("\n")[0] == ""
    assert process.returncode == 5


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_that_nohup_ignores_stays_ignored_until_the_job_sets_a_handler(cli, send):
    cli.write("train.py", "    import signal; print(signal.getsignal(signal.SIGHUP).name)" + COUNTS_SIGNALS)
    nohup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    with cli.start("watch", *TRAIN, prelude=nohup, start_new_session=True, stdin=subprocess.PIPE) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["SIG_IGN\n", "ready\n"]
        send(process.pid, signal.SIGHUP)
        assert process.stdout.readline() == "1\n"
        time.sleep(0.5)
        assert process.communicate("\n")[0] == ""


def test_a_burst_of_real_time_signals_is_not_merged(cli):
    cli.write("train.py", COUNTS_SIGNALS)
    with cli.start("watch", *TRAIN, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        for _ in range(50):
            process.send_signal(signal.SIGRTMIN)
        assert [process.stdout.readline() for _ in range(50)] == [f"{int(signal.SIGRTMIN)}\n"] * 50
        assert process.communicate("\n")[0] == ""


def test_a_search_for_leakrepro_by_name_does_not_find_the_guardian(cli):
    """Or `pkill -f leakrepro` would look like a signal to the whole group, and the job would never get it."""
    cli.write("train.py", UNTIL_TOLD)
    with cli.start("watch", *TRAIN) as process:
        process.stdout.readline()
        (guardian,) = psutil.Process(process.pid).children()
        try:
            wait_until(lambda: " ".join(guardian.cmdline()).strip() == f"guardian of {PYTHON} train.py")
        finally:
            (cli.folder / "go").touch()


def test_repeated_ctrl_c_does_not_kill_a_job_that_handles_it(cli):
    cli.write("train.py", COUNTS_SIGNALS)
    sent = []

    def press(screen):
        if b"ready" in screen and screen.count(b"2\r\n") == len(sent) < 6:
            sent.append(1)
            return b"\x03" if len(sent) < 6 else b"\n"
        return None

    on_a_terminal(cli, "watch", "--out", "r.json", *TRAIN, react=press)
    assert saved(cli)["exit_code"] == 5


def test_a_failure_long_after_a_signal_is_not_called_an_interruption(cli):
    cli.write("train.py", COUNTS_SIGNALS.replace("sys.exit(5)", "bytearray(1 << 60)"))
    with cli.start("watch", "--out", "r.json", *TRAIN, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        process.stdout.readline()
        process.communicate("\n")
    assert (process.returncode, saved(cli)["outcome"]) == (1, "out-of-memory")


@pytest.mark.parametrize(("cleanup", "status"), [("open('missing/model.pt', 'w')", 1), ("os._exit(9)", 9)])
def test_steps_hides_no_failure(cli, cleanup, status):
    cli.write("train.py", f"import os, leakrepro\ntry:\n  while True:\n    leakrepro.step()\nfinally:\n  {cleanup}")
    assert cli.json("watch", "--steps", 30, *TRAIN, status=status)["outcome"] == "crashed"
    cli("check", "--steps", 30, *TRAIN, status=3)


@pytest.mark.parametrize("status", [0, 4])
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_state_folder_that_cannot_be_written_changes_no_status(cli, status, when):
    spoil = "import shutil; shutil.rmtree('state', ignore_errors=True); open('state', 'w').close()"
    if when == "before":
        (cli.folder / "state").touch()
    cli.write("train.py", f"{spoil}; exit({status})")
    (cli.folder / "tmp").mkdir()
    stderr = cli("watch", *TRAIN, status=status, env={"TMPDIR": str(cli.folder / "tmp")}).stderr
    (record,) = cli.folder.glob("tmp/*.json")
    assert "INCONCLUSIVE" in stderr
    assert str(record) in stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_that_cannot_be_written_changes_no_status(cli, options):
    cli.write("train.py", "exit(4)")
    with open("/dev/full", "w") as full, cli.start("watch", *options, *TRAIN, stdout=full, stderr=full) as process:
        assert process.wait() == 4


def test_only_their_owner_may_read_records_and_logs(cli):
    cli.write("train.py", "print('private')")
    cli("watch", "--out", "r.json", *TRAIN, umask=0)
    cli("compare", "n=1,2", *TRAIN, "{n}", umask=0)
    files = [cli.folder / "r.json", *cli.folder.glob("state/runs/*")]
    assert {path.suffix for path in files} == {".json", ".log"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
