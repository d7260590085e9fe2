"""Start a command under Linux's Landlock, which works where namespaces are forbidden, and binds root too.

Run by path as `landlock.py RULES COMMAND...`, where RULES is a JSON object with the arguments of `confine`.
Landlock refuses a write that an overlay would redirect. It cannot protect a file's mode, local sockets or /dev/shm.
"""

import ctypes
import json
import os
import struct
import sys
from glob import glob

# The version of Landlock that added each feature.
_MOVE_ABI, _TRUNCATE_ABI, _NETWORK_ABI, _SIGNALS_ABI = 2, 3, 4, 6

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls
_PR_SET_NO_NEW_PRIVS = 38
_RULE_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 13))  # remove or make any kind of entry
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT_TCP = 1 << 1
_SCOPE_SIGNALS = 1 << 1
_SHARED_MEMORY = "/dev/shm"  # multiprocessing and DataLoader cannot work without it
# CUDA names its threads by writing in /proc, and fails to start if it cannot.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/proc")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes | None) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments)]
    if (result := int(_libc.syscall(*values))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """Return 0 if this kernel or container does not offer Landlock."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def confine(folders: list[str] | None, network: bool) -> None:
    """Restrict this process and its descendants, as far as this kernel can.

    They may write only in `folders` (anywhere, if that is None), and may send signals only to each other.
    """
    version = landlock_version()
    on_files = _WRITE_FILE
    if version >= _TRUNCATE_ABI:
        on_files |= _TRUNCATE
    on_folders = 0
    if version and folders:
        on_folders = on_files | _CHANGE_FOLDER
        if version >= _MOVE_ABI:
            on_folders |= _MOVE
    on_network = _CONNECT_TCP if version >= _NETWORK_ABI and not network else 0
    scopes = _SCOPE_SIGNALS if version >= _SIGNALS_ABI else 0
    if not (on_folders or on_network or scopes):
        return
    handled = struct.pack("=QQQ", on_folders, on_network, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    devices = [path for pattern in _DEVICES for path in glob(pattern)]
    writable = [*folders, _SHARED_MEMORY, *devices] if folders else []
    for path in filter(os.path.exists, writable):
        place = os.open(path, os.O_PATH)
        allowed = on_files if path in devices else on_folders
        _call(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


if __name__ == "__main__":
    confine(**json.loads(sys.argv[1]))
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"Cannot start {sys.argv[2]!r}: {error.strerror}.")
