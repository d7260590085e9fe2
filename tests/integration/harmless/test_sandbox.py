"""Experiments see the user's files, and cannot change them."""

import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from leakrepro.runner.sandbox import PREFIX, Rules, has_landlock, open_sandbox
from leakrepro.runner.scratch import scratch_folder
from leakrepro.units import GIB
from tests.support import unwrapped
from tests.support.git import Project
from tests.support.notebooks import write_notebook
from tests.support.sandbox import listening, needs_sandbox, was_reached
from tests.support.terminal import on_a_terminal

pytestmark = needs_sandbox
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")

LIMIT = ["--memory-limit", "1GiB"]
TRAIN = ["--", sys.executable, "train.py"]
OWN, ALTERED = Rules(), Rules(is_trusted=False, network=False)
# Without the right to mount, root has to go the way of an ordinary user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"] if os.geteuid() == 0 else []
# As in a container. These limits belong to the new user namespace, and not to the machine.
NO_NAMESPACES = """
import ctypes, os
user, group = os.geteuid(), os.getegid()
assert ctypes.CDLL(None).unshare(0x10000000) == 0
for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)
for kind in ("user", "mnt"):
    with open(f"/proc/sys/user/max_{kind}_namespaces", "w") as file:
        file.write("0")
"""


def state_of(*folders):
    """Everything about their files that a program can change, but for the contents of huge ones."""
    found = {}
    for path in (path for folder in folders for path in Path(folder).rglob("*")):
        info = path.lstat()
        is_small = stat.S_ISREG(info.st_mode) and info.st_size < GIB
        found[path] = (info.st_mode, info.st_size, info.st_mtime_ns, is_small and path.read_bytes())
    return found


def run_in(rules, source, cwd, *arguments, launcher=()):
    with open_sandbox(rules) as sandbox:
        argv, variables = sandbox.wrap([sys.executable, "-c", source, *map(str, arguments)], cwd, os.environ)
        done = subprocess.run([*launcher, *argv], cwd=cwd, env=variables, capture_output=True, text=True)
        assert (sandbox.start_error(), done.returncode) == (None, 0), done.stderr
    return done.stdout


# Does each kind of write in each folder that it is given, and checks that the write took effect.
WRITES = """
import mmap, os, shutil, sqlite3, sys
from pathlib import Path
for folder in map(Path, sys.argv[1:]):
    os.chdir(folder)
    assert {Path(name).read_text() for name in "abcdefg"} == {"mine"}
    Path("a").write_text("new")
    open("b", "a").write("new")
    os.replace("a", "c")
    os.remove("d")
    os.chmod("e", 0o400)
    os.utime("e", (0, 0))
    os.link("f", "linked")
    os.truncate("linked", 1)
    with open("g", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"four"
    os.makedirs("new/folder")
    shutil.rmtree("old")
    sqlite3.connect("table.db").execute("create table numbers (n)")
    assert [Path(name).read_text() for name in "bcfg"] == ["minenew", "new", "m", "four"]
    assert not any(map(os.path.exists, ["a", "d", "old"]))
"""


def filled(folder):
    (folder / "old").mkdir(parents=True)
    for name in [*"abcdefg", "old/epoch90.pt"]:
        (folder / name).write_text("mine")
    return folder


@pytest.mark.parametrize("launcher", [[], UNPRIVILEGED])
@pytest.mark.parametrize("rules", [OWN, ALTERED])
def test_every_write_works_and_none_lasts(tmp_path, rules, launcher):
    project = filled(tmp_path / "project")
    (project / "checkpoints").symlink_to(filled(tmp_path / "storage"))
    filled(tmp_path / "odd, name: \\\udcff")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory, tempfile.TemporaryDirectory(dir=Path.home()) as home:
        places = [project, project / "checkpoints", "../odd, name: \\\udcff", filled(Path(memory)), filled(Path(home))]
        before = state_of(tmp_path, memory, home)
        run_in(rules, WRITES, project, *places, launcher=launcher)
        assert state_of(tmp_path, memory, home) == before


@pytest.mark.parametrize("launcher", [[], UNPRIVILEGED])
def test_a_volume_or_a_file_that_is_mounted_in_the_project_is_covered_too(tmp_path, launcher):
    project, volume = filled(tmp_path / "project"), filled(tmp_path / "volume")
    (project / "my data").mkdir()
    (project / "best.pt").touch()
    (tmp_path / "best.pt").write_text("mine")
    mounts = f"mount --bind {volume} 'my data' && mount --bind ../best.pt best.pt && exec \"$@\""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    mounting = ["unshare", "--mount", *as_root, "sh", "-c", mounts, "sh"]
    before = state_of(tmp_path)
    source = "assert open('best.pt').read() == 'mine'; open('best.pt', 'w'); open('a', 'w')" + WRITES
    run_in(OWN, source, project, "my data", launcher=[*mounting, *launcher])
    assert state_of(tmp_path) == before


@needs_root
def test_an_ordinary_user_can_write_in_a_teams_folder(tmp_path):
    """The kernel cannot copy what belongs to another user or group, so the sandbox does that beforehand."""
    team = filled(tmp_path / "team" / "project")
    for path in (team.parent, team, *team.rglob("*")):
        os.chown(path, -1 if path.name in "abc" else 1234, 1234)
        path.chmod(0o777)
    before = state_of(tmp_path)
    run_in(OWN, WRITES, team, ".", launcher=UNPRIVILEGED)
    assert state_of(tmp_path) == before


TALKS_TO_ITSELF = """
import multiprocessing, os, socket, threading
from multiprocessing import shared_memory
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname())
block = shared_memory.SharedMemory(create=True, size=1)
def fill(shared):
    shared.append(1)
    same = shared_memory.SharedMemory(block.name)
    same.buf[0] = 7
with multiprocessing.Manager() as manager:
    worker = multiprocessing.Process(target=fill, args=[shared := manager.list()])
    worker.start()
    worker.join()
    assert (list(shared), block.buf[0]) == ([1], 7)
block.unlink()
with open(f"/proc/{os.getpid()}/task/{threading.get_native_id()}/comm", "w") as name:  # as CUDA does as it starts
    name.write("cuda")
"""
REACHES_OUT = """
import socket, sys
path, port, abstract = sys.argv[1:]
for family, address in ((1, path), (2, ("127.0.0.1", int(port))), (1, "\\0" + abstract)):
    socket.socket(family).connect_ex(address)
socket.socket(type=socket.SOCK_DGRAM).sendto(b"drop", ("127.0.0.1", int(port)))
"""


@pytest.mark.parametrize("launcher", [[], UNPRIVILEGED])
@pytest.mark.parametrize("rules", [OWN, ALTERED, ALTERED._replace(network=True)])
def test_altered_code_talks_only_to_itself(tmp_path, rules, launcher):
    with (
        listening() as local,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as abstract,
    ):
        udp.bind(tcp.getsockname())
        abstract.bind(f"\0{tmp_path.name}{os.getpid()}")
        abstract.listen()
        addresses = local.getsockname(), tcp.getsockname()[1], f"{tmp_path.name}{os.getpid()}"
        run_in(rules, TALKS_TO_ITSELF + REACHES_OUT, tmp_path, *addresses, launcher=launcher)
        assert list(map(was_reached, (local, tcp, udp, abstract))) == [rules.network] * 4


@pytest.mark.framework
def test_two_ranks_and_a_loaders_workers_work_without_a_network(tmp_path):
    source = """
import os, torch, torch.distributed as dist
rank = int(os.fork() == 0)
dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
total = sum(torch.utils.data.DataLoader(torch.ones(8), num_workers=2))
dist.all_reduce(total)
os._exit(0) if rank else print(total.item())
"""
    assert run_in(ALTERED, source, tmp_path) == "16.0\n"


SAVES = """
    import glob, os, time
    for old in glob.glob("runs/*/epoch*.pt"):
        os.remove(old)
    try:
        for step in range(60):
            time.sleep(0.005)
    finally:
        for path in ["big.pt", "small.pt", "checkpoints/best.pt", "../results/best.pt", "runs/exp1/best.pt"]:
            open(path, "w").write("60 steps")
"""
EXPERIMENTS = {
    "compare": ["compare", "n=1,2", *LIMIT, *TRAIN, "{n}"],
    "two commands": ["compare", "--before", f"{sys.executable} train.py", "--after", "echo > small.pt"],
    "sweep": ["sweep", "n=1,2,3", *LIMIT, *TRAIN, "{n}"],
    "scenario": ["sweep", "saves.py", "n=1,2,3", *LIMIT],
    "commits": ["compare", "--commits", "HEAD~", "HEAD", *LIMIT, *TRAIN],
    "bisect": ["bisect", "--commits", "HEAD~..HEAD", *LIMIT, *TRAIN],
}


@pytest.fixture
def project(cli):
    """Three weeks of training: behind a link, beside the project, too large to copy, and beside many files."""
    (cli.folder / "work").mkdir()
    project = Project(cli.folder / "work/project")
    scenario = "def run(probe, *, n: int = 1):\n    open('small.pt', 'w')\n    for _ in probe.steps():\n        pass\n"
    project.commit("One", {"train.py": SAVES, "saves.py": scenario, ".gitignore": "*.pt\ncheckpoints\nruns\n"})
    project.commit("Two")
    paths = ["small.pt", "../storage/best.pt", "../results/best.pt", "runs/exp1/best.pt", "runs/exp1/epoch90.pt"]
    project.write(dict.fromkeys(paths, "three weeks"))
    (project.folder / "checkpoints").symlink_to("../storage")
    with open(project.folder / "big.pt", "wb") as file:
        file.truncate(3 * GIB)
    return project.folder


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_leaves_the_checkpoints(cli, project, name):
    if name == "commits":
        for number in range(10_001):
            (project / f"runs/exp1/{number}.png").touch()
    before = state_of(project.parent)
    (cli.folder / "tmp").mkdir()
    done = cli(*EXPERIMENTS[name], cwd=project, env={"TMPDIR": str(cli.folder / "tmp")})
    assert "Traceback" not in done.stderr
    assert state_of(project.parent) == before
    assert not list((cli.folder / "tmp").iterdir())


def test_a_notebook_runs_in_the_sandbox(cli, project):
    for name in ("old", "new"):
        write_notebook(project, "open('small.pt', 'w').write('new')", name=f"{name}.ipynb")
    assert cli.json("compare", "old.ipynb", "new.ipynb", cwd=project)["outcome"] == "completed"
    assert (project / "small.pt").read_text() == "three weeks"


@pytest.mark.parametrize("name", ["compare", "sweep", "bisect"])
def test_in_place_turns_the_sandbox_off(cli, project, name):
    command, *arguments = EXPERIMENTS[name]
    cli(command, "--in-place", *arguments, cwd=project)
    assert (project / "../results/best.pt").read_text() == "60 steps"


@pytest.mark.parametrize("command", ["watch", "check"])
def test_watch_and_check_run_the_command_as_it_is(cli, project, command):
    cli(command, *LIMIT, *TRAIN, cwd=project)
    assert (project / "small.pt").read_text() == "60 steps"


def test_a_command_that_cannot_start_gets_the_usual_error(cli):
    assert "Cannot start 'missing'" in cli("compare", "n=1,2", "--", "missing", "{n}", status=2).stderr


def test_a_write_that_an_overlay_refuses_names_the_way_out(cli):
    cli.write("train.py", "import os\nos.rename('train.py', '/dev/shm/train.py')")
    assert "add --in-place" in unwrapped(cli("compare", "n=1,2", *TRAIN, "{n}", status=3).stderr)


@pytest.mark.parametrize("command", [["srun", "train.py"], ["sh", "-c", "cd . && /usr/bin/docker run train"]])
def test_a_job_that_a_service_starts_is_not_taken_to_be_in_the_sandbox(cli, project, command):
    stderr = cli("bisect", "--commits", "HEAD~..HEAD", "--", *command, cwd=project, status=2).stderr
    assert "starts is outside the sandbox" in unwrapped(stderr)


def test_doctor_says_whether_there_is_a_sandbox(cli):
    assert cli.json("doctor")["sandbox_problem"] is None
    assert "no sandbox (making a user namespace" in unwrapped(cli("doctor", prelude=NO_NAMESPACES).stdout)


def test_without_namespaces_the_users_own_command_first_says_where_it_writes(cli, project):
    stderr = unwrapped(cli(*EXPERIMENTS["sweep"], cwd=project, prelude=NO_NAMESPACES).stderr)
    assert stderr.startswith("This machine allows no sandbox")
    assert str(project) in stderr.replace(" ", "")
    assert (project / "small.pt").read_text() == "60 steps"


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [(EXPERIMENTS["commits"], "--in-place"), (EXPERIMENTS["bisect"], "--in-place"), (["minimize", *TRAIN], "--unprot")],
)
def test_without_namespaces_other_code_does_not_run_unasked(cli, project, arguments, flag):
    before = state_of(project.parent)
    assert f"add {flag}" in unwrapped(cli(*arguments, cwd=project, prelude=NO_NAMESPACES, status=2).stderr)
    assert state_of(project.parent) == before


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
@pytest.mark.parametrize(("answer", "words"), [(b"n\n", "Nothing was run"), (b"y\n", "may have refused that write")])
def test_after_a_yes_landlock_still_guards_the_files(cli, project, answer, words):
    before, answers = state_of(project.parent), [answer]
    prelude = f"{NO_NAMESPACES}os.chdir({str(project)!r})"

    def react(screen):
        return answers.pop() if answers and b"Go on?" in screen else None

    assert words in unwrapped(on_a_terminal(cli, *EXPERIMENTS["commits"], prelude=prelude, react=react))
    assert state_of(project.parent) == before


def test_scratch_that_a_kill_left_is_removed_and_nothing_behind_its_links(tmp_path):
    mine = filled(tmp_path / "mine")
    (tmp_path / f"{PREFIX}link").symlink_to(mine)
    left = shutil.copytree(mine, tmp_path / f"{PREFIX}left")
    (left / "link").symlink_to(mine)
    (left / "old").chmod(0)
    before = state_of(mine), mine.stat().st_mode
    with scratch_folder(tmp_path, PREFIX) as first, scratch_folder(tmp_path, PREFIX):
        assert (first.exists(), left.exists()) == (True, False)
    assert (state_of(mine), mine.stat().st_mode) == before
