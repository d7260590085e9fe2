"""Fill a pipe, as happens when its reader has stopped."""

import fcntl


def fill(pipe):
    while pipe.write(b"\n" * fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)) or pipe.write(b"\n"):
        pass
