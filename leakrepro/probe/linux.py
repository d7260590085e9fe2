"""Every read of /proc, and the probe's other system calls.

These calls keep the GIL, unlike those of `os`. So the program never runs in the middle of a reading, and the probe's
thread does not have to interrupt it again to get the GIL back.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import resource
import signal
from typing import Any, Callable, Iterator, NamedTuple

from .interpreter.unpatched import posix, time

_libc: Any = ctypes.PyDLL(None, use_errno=True)
_libc.opendir.restype = _libc.readdir.restype = ctypes.c_void_p
_libc.readdir.argtypes = _libc.closedir.argtypes = [ctypes.c_void_p]
_libc.read.argtypes = _libc.write.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.PyMemoryView_FromMemory.restype = ctypes.py_object
_PAGE = os.sysconf("SC_PAGE_SIZE")
_CHUNK = 4096
_Buffer = ctypes.c_char * _CHUNK
_MOST_PAGES = 1 << 22  # A buffer with more pages than this is sampled.
_FIRST_DESCRIPTOR = 200  # The probe's descriptors start here, so that the program's files get their usual numbers.
# F_SETSIG stores this signal number on each of the probe's descriptors, to tell it from a later one with the same
# number. The signal is never sent.
_MARK = 41
_SignalSet = ctypes.c_ulong * 16
_ONLY_SIGPIPE = _SignalSet(1 << (signal.SIGPIPE - 1))
_NO_WAIT = (ctypes.c_long * 2)()
_BLOCK, _SET_MASK = int(signal.SIG_BLOCK), int(signal.SIG_SETMASK)
_PRIVATE_PAGES = 0x22  # MAP_PRIVATE | MAP_ANONYMOUS
_READ_AND_WRITE = 0x3
_WRITABLE_VIEW = 0x200
_NAME_OFFSET = 19  # of d_name in struct dirent
_THREAD_CPU_CLOCK = 6  # The low bits of the clock id that pthread_getcpuclockid would give.


class Memory(NamedTuple):
    anon: int  # resident, and not backed by a file
    mapped: int  # writable address space; 0 if unknown


def _failure() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def read_file(path: str) -> bytes:
    descriptor = _libc.open(os.fsencode(path), os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK)
    if descriptor < 0:
        raise _failure()
    buffer = _Buffer()
    chunks: list[bytes] = []
    try:
        while True:
            size = _libc.read(descriptor, buffer, _CHUNK)
            if size <= 0:
                return b"".join(chunks)
            chunks.append(buffer.raw[:size])
    finally:
        _libc.close(descriptor)


def _mapped_by_status() -> int:
    """gVisor fills in only the first two fields of statm. Zero means unknown."""
    with contextlib.suppress(OSError, IndexError):
        return int(read_file("/proc/self/status").partition(b"VmData:")[2].split()[0]) * 1024
    return 0


class MemoryReader:
    """Keeps its file open, since a program that leaks descriptors leaves none to open it with."""

    def __init__(self) -> None:
        self._file = Descriptor.open("/proc/self/statm", os.O_RDONLY)

    def read(self) -> Memory:
        pages = self._file.read_from_start().split()
        return Memory((int(pages[1]) - int(pages[2])) * _PAGE, int(pages[5]) * _PAGE or _mapped_by_status())

    def resident(self) -> int:
        """Return all resident memory, including shared memory and mapped files."""
        return int(self._file.read_from_start().split()[1]) * _PAGE

    def close(self) -> None:
        self._file.close()


class Descriptor:
    """A file that the probe keeps open.

    The program may close it and open another under the same number. That other file is left alone.
    """

    def __init__(self, opened: int) -> None:
        self.number = opened
        fcntl.fcntl(opened, fcntl.F_SETSIG, _MARK)
        moved = _libc.fcntl(opened, getattr(fcntl, "F_DUPFD_CLOEXEC", 1030), _FIRST_DESCRIPTOR)
        if moved >= 0:  # The move fails if the limit on open files is lower.
            self.number = moved
            _libc.close(opened)

    @classmethod
    def open(cls, path: str, flags: int) -> Descriptor:
        opened = posix.open(path, flags | os.O_NONBLOCK)  # This fails at once on a pipe that nobody reads.
        posix.set_blocking(opened, not flags & os.O_NONBLOCK)
        return cls(opened)

    def _is_open(self) -> bool:
        return bool(_libc.fcntl(self.number, fcntl.F_GETSIG) == _MARK)

    def _checked(self) -> int:
        if not self._is_open():
            raise OSError("the program closed one of the probe's files")
        return self.number

    def read_from_start(self) -> bytes:
        buffer = _Buffer()
        if _libc.pread(self._checked(), buffer, ctypes.c_size_t(_CHUNK - 1), ctypes.c_long(0)) < 0:
            raise _failure()
        return buffer.value

    def write(self, data: bytes) -> str:
        """Write at most 4,096 bytes, which a pipe takes whole. The outcome is `written`, `full` or `broken`.

        SIGPIPE is kept from the program, which may have asked to die of it.
        """
        if not self._is_open():
            return "broken"
        mask = _SignalSet()
        _libc.pthread_sigmask(_BLOCK, None, mask)
        try:
            _libc.pthread_sigmask(_BLOCK, _ONLY_SIGPIPE, None)
            while _libc.write(self.number, data, len(data)) < 0:
                error = ctypes.get_errno()
                if error == errno.EPIPE:
                    _libc.sigtimedwait(_ONLY_SIGPIPE, None, _NO_WAIT)
                if error != errno.EINTR:
                    return "full" if error == errno.EAGAIN else "broken"
            return "written"
        finally:
            _libc.pthread_sigmask(_SET_MASK, mask, None)

    def close(self) -> None:
        if self._is_open():
            _libc.close(self.number)
        self.number = -1  # Another of the probe's descriptors may get the old number, and would have the same mark.


class Pages:
    """Zeroed memory that malloc does not count. Python's `mmap` would let other threads run as it comes and goes."""

    def __init__(self, size: int) -> None:
        self._unmap: Callable[[], object] = int  # `int` does nothing, for the case that the mapping fails.
        length = ctypes.c_size_t(size)
        address = _libc.mmap(None, length, _READ_AND_WRITE, _PRIVATE_PAGES, -1, ctypes.c_long(0))
        if address == -1:
            raise _failure()
        self._unmap = functools.partial(_libc.munmap, ctypes.c_void_p(address), length)
        # The view must not outlive this object.
        self.view: memoryview = _libc.PyMemoryView_FromMemory(ctypes.c_void_p(address), length, _WRITABLE_VIEW)

    def __del__(self) -> None:
        self._unmap()


def has_reader(pipe: str) -> bool:
    descriptor = _libc.open(os.fsencode(pipe), os.O_WRONLY | os.O_CLOEXEC | os.O_NONBLOCK)
    if descriptor < 0:
        return ctypes.get_errno() in (errno.EMFILE, errno.ENFILE)  # With no descriptor to spare, assume that it has.
    _libc.close(descriptor)
    return True


def _count_entries(folder: bytes) -> int | None:
    stream = _libc.opendir(folder)
    if not stream:
        return None
    try:
        return sum(1 for _ in iter(lambda: _libc.readdir(stream), None)) - 2  # `.` and `..` do not count.
    finally:
        _libc.closedir(stream)


def _list_folder(folder: bytes) -> list[bytes]:
    stream = _libc.opendir(folder)
    if not stream:
        return []
    try:
        return [ctypes.string_at(entry + _NAME_OFFSET) for entry in iter(lambda: _libc.readdir(stream), None)]
    finally:
        _libc.closedir(stream)


def list_folder(folder: str) -> list[str]:
    return [os.fsdecode(name) for name in _list_folder(os.fsencode(folder))]


def own_ancestry() -> Iterator[tuple[list[str], str]]:
    """Yield the command and a path to the current folder, for this process and then for each one above it."""
    process = "self"
    with contextlib.suppress(OSError, IndexError):
        while process != "0":
            yield os.fsdecode(read_file(f"/proc/{process}/cmdline")).split("\0")[:-1], f"/proc/{process}/cwd"
            process = read_file(f"/proc/{process}/stat").rpartition(b")")[2].split()[1].decode()


def read_descriptors() -> dict[str, int]:
    count, limit = _count_entries(b"/proc/self/fd"), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if count is None and ctypes.get_errno() != errno.EMFILE:
        raise _failure()
    # A listing includes the descriptor that it is read through.
    return {"open descriptors": limit if count is None else count - 1, "descriptor limit": limit}


def count_threads() -> int:
    return _count_entries(b"/proc/self/task") or 0


def runnable_threads() -> dict[int, float]:
    """Return the CPU seconds of each other thread that is running or waits for a processor, by its kernel id."""
    try:
        own = read_file("/proc/thread-self/stat").partition(b" ")[0]
    except OSError:  # A program that leaks descriptors may leave none to read with.
        return {}
    found = {}
    for name in _list_folder(b"/proc/self/task"):
        if name == own or not name.isdigit():
            continue
        thread = int(name)
        with contextlib.suppress(OSError):  # The thread may just have ended.
            if read_file(f"/proc/self/task/{thread}/stat").rpartition(b") ")[2].startswith(b"R"):
                found[thread] = time.clock_gettime(~thread << 3 | _THREAD_CPU_CLOCK)
    return found


def untouched_bytes(address: int, size: int) -> int:
    """Return how much of a buffer is not resident, because nothing has written to it yet. A long one is sampled."""
    first, pages = -(-address // _PAGE), size // _PAGE - 1
    width = min(pages, 1 if pages > _MOST_PAGES else _CHUNK)
    stride = pages // _CHUNK if pages > _MOST_PAGES else _CHUNK
    states, absent, asked = _Buffer(), 0, 0
    for start in range(first, first + pages, stride):
        count = min(width, first + pages - start)
        if _libc.mincore(ctypes.c_void_p(start * _PAGE), ctypes.c_size_t(count * _PAGE), states) < 0:
            return 0
        absent, asked = absent + states.raw.count(0, 0, count), asked + count
    return absent * pages // max(1, asked) * _PAGE


def read_own_memory(addresses: list[int], size: int) -> dict[int, bytes]:
    """Read `size` bytes at each address. The kernel does it, so an unmapped address is left out, and is no crash."""
    found, chunk = {}, _Buffer()
    descriptor = _libc.open(b"/proc/self/mem", os.O_RDONLY | os.O_CLOEXEC) if addresses else -1
    if descriptor >= 0:
        for address in addresses:
            if _libc.pread(descriptor, chunk, ctypes.c_size_t(size), ctypes.c_long(address)) == size:
                found[address] = chunk.raw[:size]
        _libc.close(descriptor)
    return found


def sleep_with_gil(seconds: float) -> None:
    if seconds:
        _libc.usleep(round(seconds * 1e6))


def block_signals() -> None:
    """Block all signals in this thread, so that the kernel delivers them to the program's threads."""
    every = _SignalSet()
    _libc.sigfillset(every)
    _libc.pthread_sigmask(_BLOCK, every, None)
