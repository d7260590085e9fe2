"""Start a command in a copy-on-write view of every file system. Its writes go to a scratch folder.

Run by path as `overlay.py PLAN COMMAND...`, where PLAN is a JSON object with the fields of `Plan`. It needs no
privileges where user namespaces are allowed. It guards against accidents, and not against a hostile program.
"""

import collections
import contextlib
import ctypes
import fcntl
import glob
import itertools
import json
import os
import re
import shutil
import signal
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

SHARED_MEMORY = "/dev/shm"
CHANGES = "changes"  # the part of the scratch folder that has what the command wrote
SETUP_ERROR, START_ERROR = "setup-error", "start-error"  # files in the scratch folder
_DEVICES = "null zero full random urandom tty fd std* pts ptmx nvidia* dri kfd dxg accel*"

# An overlay cannot copy some files on their first write, so we copy them beforehand. A write to a file that is past
# these limits fails.
_LARGEST_COPY = 16 << 20
_MOST_COPIED_BYTES = 256 << 20
_MOST_SEARCHED_FILES = 20_000

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x2000, 0x4000, 0x40000
_LOCKED_FLAGS = 0x2 | 0x4 | 0x8  # nosuid, nodev and noexec, which a user namespace may not drop
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 0x1

_libc = ctypes.CDLL(None, use_errno=True)


class Plan(NamedTuple):
    scratch: str
    shared: list[str]  # folders in which the command's writes are real
    places: list[str]  # where the command is likely to write
    network: bool  # whether it may reach the network, and the local sockets of other programs
    is_trusted: bool  # whether it may use every device, and write in /sys


class Mount(NamedTuple):
    path: str
    kind: str


def list_mounts() -> list[Mount]:
    with open("/proc/self/mounts", "rb") as file:
        return parse_mounts(file.read())


def parse_mounts(text: bytes) -> list[Mount]:
    mounts = []
    for line in filter(None, text.split(b"\n")):
        _, path, kind, *_ = line.split(b" ")
        # The kernel writes a space or other special byte in a path as an octal escape.
        path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), path)
        mounts.append(Mount(os.fsdecode(path), kind.decode()))
    return mounts


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _check(result: int, action: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{action}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, flags: int = 0, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(word) or None for word in (source, target, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mounting {kind or source}")


def _enter_namespaces(network: bool) -> bool:
    """Return whether this process is privileged. If it is not, it has had to enter a user namespace too."""
    flags = _NEW_MOUNTS if network else _NEW_MOUNTS | _NEW_NETWORK | _NEW_IPC
    user, group = os.geteuid(), os.getegid()
    is_privileged = _libc.unshare(flags) == 0
    if not is_privileged:
        _check(_libc.unshare(flags | _NEW_USERS), "making a user namespace")
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", _RECURSIVE | _PRIVATE)  # The mounts that follow are not seen outside.
    if not network:
        # A new network namespace has its loopback interface down, and the command's own processes may need it.
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
    return bool(is_privileged)


def _list_sockets() -> set[str]:
    """Return the paths of the machine's Unix sockets."""
    with open("/proc/net/unix", "rb") as file:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in file}
    return {os.path.realpath(name) for name in names if name.startswith("/")}


def _foreign_paths(places: list[str]) -> Iterator[str]:
    """Yield `places`, and the paths in them that this user may change but that have another owner or group.

    An overlay in a user namespace cannot copy such a path when it is first written to.
    """
    waiting = collections.deque(places)
    seen: set[str] = set()
    while waiting and len(seen) < _MOST_SEARCHED_FILES:
        if (path := waiting.popleft()) in seen:
            continue
        seen.add(path)
        with contextlib.suppress(OSError):
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                waiting.appendleft(os.path.realpath(path))
                continue
            if not os.access(path, os.W_OK):
                continue
            if path in places or (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid()):
                yield path
            if stat.S_ISDIR(found.st_mode):
                with os.scandir(path) as entries:
                    # One large data set must not use up the search.
                    waiting += (entry.path for entry in itertools.islice(entries, _MOST_SEARCHED_FILES // 20))


class View:
    """The command's new root folder. Each path of the machine is mirrored at `root + path`."""

    def __init__(self, plan: Plan, is_privileged: bool) -> None:
        self._plan, self._is_privileged = plan, is_privileged
        self._mounts = sorted({mount.path for mount in list_mounts()})
        self._foreign = [] if is_privileged else list(_foreign_paths(plan.places))
        self._numbers = itertools.count()
        self._room = _MOST_COPIED_BYTES
        self.root = f"{plan.scratch}/root"

    def build(self, sockets: set[str]) -> None:
        os.mkdir(self.root)
        self._mirror("/")
        for path in sockets:
            with contextlib.suppress(OSError):  # The socket has gone, or this user may not reach it.
                if stat.S_ISSOCK(os.stat(path).st_mode):
                    _mount(path if self._plan.network else os.devnull, self.root + path, _BIND)
        for folder in self._plan.shared:
            _mount(folder, self.root + folder, _BIND)

    def _mirror(self, path: str) -> None:
        """Mount a view of `path` at `root + path`, which exists already as an empty folder or file."""
        try:
            mode = os.stat(path).st_mode
            is_writable = not (os.statvfs(path).f_flag & os.ST_RDONLY or is_inside(path, "/sys"))
        except OSError:  # The command could not reach it either.
            return
        if path == "/proc" or (path == "/sys" and self._plan.is_trusted):
            _mount(path, self.root + path, _BIND | _RECURSIVE)
        elif path == "/dev":
            self._mirror_devices()
        elif not stat.S_ISDIR(mode):
            self._mirror_file(path, mode)
        elif is_writable and self._overlay(path, f"{self._plan.scratch}/{CHANGES}"):
            self._mirror_mounts_in(path)
        elif is_writable and self._mounts_in(path) and os.access(path, os.R_OK):
            # A user namespace may not overlay a folder that has mounts in it.
            self._mirror_entries(path)
        else:
            self._bind_read_only(path)
            self._mirror_mounts_in(path)

    def _mounts_in(self, folder: str) -> list[str]:
        """Return the mount points in `folder`, but not those that are inside another of them."""
        inside = [path for path in self._mounts if path != folder and is_inside(path, folder)]
        return [path for path in inside if not any(path != other and is_inside(path, other) for other in inside)]

    def _mirror_mounts_in(self, folder: str) -> None:
        for path in self._mounts_in(folder):
            self._mirror(path)

    def _new_folder(self, parent: str) -> str:
        os.makedirs(folder := f"{parent}/{next(self._numbers)}")
        return folder

    def _overlay(self, folder: str, parent: str) -> bool:
        """Mount an overlay of `folder` that keeps its changes under `parent`. Return whether that worked."""
        upper, work = self._new_folder(parent), self._new_folder(parent)
        shutil.copymode(folder, upper)
        self._copy_foreign(folder, upper)
        # Unlike a path, the number of a descriptor has no comma or colon that the options could trip over.
        descriptors = [os.open(path, os.O_PATH) for path in (folder, upper, work)]
        layers = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*descriptors)
        # `volatile` spares a flush of the whole disk at the end. `redirect_dir` lets a folder be renamed, but needs
        # privileges. An old kernel rejects `volatile`, so the last choice has no options.
        choices = [",volatile,userxattr", ""]
        if self._is_privileged:
            choices.insert(0, ",volatile,redirect_dir=on")
        for options in choices:
            with contextlib.suppress(OSError):
                _mount("overlay", self.root + folder, kind="overlay", options=layers + options)
                return True
        return False

    def _copy_foreign(self, folder: str, upper: str) -> None:
        if self._mounts_in(folder):
            return
        for path in (path for path in self._foreign if path != folder and is_inside(path, folder)):
            copy = os.path.join(upper, os.path.relpath(path, folder))
            with contextlib.suppress(OSError):
                os.makedirs(copy if os.path.isdir(path) else os.path.dirname(copy), exist_ok=True)
                self._copy(path, copy)

    def _copy(self, path: str, copy: str) -> bool:
        """Return False if `path` is not a plain file, is too large, or cannot be read."""
        if not os.path.isfile(path) or (size := os.path.getsize(path)) > min(_LARGEST_COPY, self._room):
            return False
        with contextlib.suppress(OSError):
            shutil.copy2(path, copy)
            self._room -= size
            return True
        return False

    def _mirror_entries(self, folder: str) -> None:
        """Mirror a folder one entry at a time, in a new folder that takes whatever the command adds to it."""
        _mount(self._new_folder(f"{self._plan.scratch}/{CHANGES}"), self.root + folder, _BIND)
        for path in [entry.path for entry in os.scandir(folder)]:
            place = self.root + path
            if os.path.islink(path):
                os.symlink(os.readlink(path), place)
            elif os.path.isdir(path):
                os.mkdir(place)
                self._mirror(path)
            elif not self._copy(path, place):
                os.mknod(place)
                self._mirror(path)

    def _mirror_file(self, path: str, mode: int) -> None:
        copy = f"{self._new_folder(f'{self._plan.scratch}/{CHANGES}')}/file"
        if self._copy(path, copy):
            _mount(copy, self.root + path, _BIND)
        elif stat.S_ISREG(mode):
            self._bind_read_only(path)
        elif self._plan.network:  # a socket, a pipe or a device
            _mount(path, self.root + path, _BIND)

    def _bind_read_only(self, path: str) -> None:
        _mount(path, self.root + path, _BIND | _RECURSIVE)
        _mount("none", self.root + path, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED_FLAGS)

    def _mirror_devices(self) -> None:
        if self._plan.is_trusted:
            _mount("/dev", f"{self.root}/dev", _BIND | _RECURSIVE)
        else:
            _mount("tmpfs", f"{self.root}/dev", kind="tmpfs", options="mode=755")
            os.mkdir(self.root + SHARED_MEMORY)
            for path in {path for pattern in _DEVICES.split() for path in glob.glob(f"/dev/{pattern}")}:
                if os.path.islink(path):
                    os.symlink(os.readlink(path), self.root + path)
                else:
                    make_mount_point = os.mkdir if os.path.isdir(path) else os.mknod
                    make_mount_point(self.root + path)
                    _mount(path, self.root + path, _BIND | _RECURSIVE)
        if os.path.isdir(SHARED_MEMORY):
            self._mirror_shared_memory()

    def _mirror_shared_memory(self) -> None:
        """Writes to /dev/shm must take memory, and must run out of space at the same size as outside the sandbox."""
        os.mkdir(memory := f"{self._plan.scratch}/memory")
        _mount("tmpfs", memory, kind="tmpfs", options=f"size={shutil.disk_usage(SHARED_MEMORY).total}")
        if not self._overlay(SHARED_MEMORY, memory):
            _mount(self._new_folder(memory), self.root + SHARED_MEMORY, _BIND)


def enter(plan: Plan) -> None:
    folder, sockets = os.getcwd(), _list_sockets()
    view = View(plan, _enter_namespaces(plan.network))
    view.build(sockets)
    os.chdir(view.root)
    _mount(".", "/", _MOVE)  # After a plain chroot, the command could not make namespaces of its own.
    os.chroot(".")
    os.chdir(folder)


def main(plan: Plan, command: list[str]) -> None:
    scratch, failure = os.open(plan.scratch, os.O_PATH), SETUP_ERROR
    try:
        enter(plan)
        failure = START_ERROR
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        os.write(os.open(failure, os.O_WRONLY | os.O_CREAT, dir_fd=scratch), str(error.strerror).encode())
        sys.exit(126)


if __name__ == "__main__":
    main(Plan(**json.loads(sys.argv[1])), sys.argv[2:])
