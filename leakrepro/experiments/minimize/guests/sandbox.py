"""Start a command that can write only in its scratch folder, by Linux's Landlock, which needs no privileges.

Run by path as `sandbox.py RULES COMMAND...`, where RULES is JSON. The limits pass to every child, and bind root too.
"""

import ctypes
import json
import os
import struct
import sys
from glob import glob

SHARED_MEMORY = "/dev/shm"  # multiprocessing and DataLoader cannot work without it
FILES_ABI = 3  # Linux 6.2; before that, any file could still be truncated
NETWORK_ABI = 4
_SIGNALS_ABI = 6

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE = 1 << 1
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 13))  # remove or make any kind of entry
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT_TCP = 1 << 1
_SCOPE_SIGNALS = 1 << 1
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes | None) -> int:
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    if (result := int(_libc.syscall(*values))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """0 if this kernel or container does not offer it."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def confine(folders: list[str], network: bool) -> None:
    """As far as this kernel can. The caller has told the user how far that is."""
    version = landlock_version()
    if not version:
        return
    on_files = _WRITE_FILE | (_TRUNCATE if version >= FILES_ABI else 0)
    on_folders = on_files | _CHANGE_FOLDER | (_MOVE if version >= 2 else 0)
    on_network = _CONNECT_TCP if version >= NETWORK_ABI and not network else 0
    handled = struct.pack("=QQQ", on_folders, on_network, _SCOPE_SIGNALS if version >= _SIGNALS_ABI else 0)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    devices = [path for pattern in _DEVICES for path in glob(pattern)]
    for path in filter(os.path.exists, [*folders, SHARED_MEMORY, *devices]):
        place = os.open(path, os.O_PATH)
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", on_files if path in devices else on_folders, place), 0)
        os.close(place)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


if __name__ == "__main__":
    rules = json.loads(sys.argv[1])
    job = os.environ.get("LEAKREPRO_WATCH")  # the probe's pipe is beside it
    confine([rules["folder"], *([os.path.dirname(job)] if job else [])], rules["network"])
    os.execve(sys.argv[2], sys.argv[2:], os.environ | rules["variables"])
