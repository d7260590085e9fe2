"""Decide whether an error means that memory ran out, and which memory.

An error is judged by its class, the package that defines the class, the code that it came from, and the device that
its message names. The device that the run was seen to use counts only where none of those tells.
"""

import re
from typing import NamedTuple

from leakrepro.collect.events import Raised
from leakrepro.record.model import Device

# These packages pass on the errors of another program, whose memory is not the job's.
_CLIENTS = frozenset({"aiohttp", "google", "grpc", "httpx", "openai", "requests", "tritonclient", "urllib"})
_GPU_PACKAGES = frozenset({"cudf", "cuml", "cupy", "cupy_backends", "pycuda", "rmm"})
_TYPES = frozenset({"MemoryError", "OutOfMemoryError", "LuaMemoryError", "_ArrayMemoryError", "ArrowMemoryError"})

# The allocator of a GPU's own memory says that it has failed.
_GPU_ALLOCATOR = re.compile(
    r"\b(CUDA|HIP|XPU|MPS backend) out of memory"  # PyTorch
    r"|Out of memory allocating [\d,]+ bytes \(allocated so far"  # CuPy
    r"|Failed to allocate request for .* on device ordinal"  # XLA
    r"|OUT_OF_DEVICE_MEMORY|DEVICE_ALLOCATION_FAILED"
)
# A GPU's driver or library says so. It uses the same words for page-locked memory, which is the host's.
_GPU_DRIVER = re.compile(
    r"(?i:\b(CUDA|HIP)\]?( driver| runtime)?( error| failure)?\W{1,3}(\d+\W{1,4})?out of memory)"
    r"|(CUDA|HIP)_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipError(OutOfMemory|MemoryAllocation)"
    r"|\b(CU|HIP)[A-Z]+(_STATUS)?_ALLOC_FAILED|miopenStatusAllocFailed|rocblas_status_memory_error"
    r"|bad_alloc: (out_of_memory|RMM failure|CUDA error)|rmm::(out_of_memory|bad_alloc)"  # RMM
)
_PINNED = re.compile(r"pin_memory|pinned[_ ](host|memory)|(cuda|hip|cuMem)(HostAlloc|MallocHost|HostMalloc)|on host\b")
_HOST_ALLOCATOR = re.compile(
    r"can't allocate memory|Cannot allocate memory(?! in static TLS)|std::bad_alloc|not enough memory"
    r"|LLVM ERROR: out of memory|memory allocation of \d+ bytes failed|in function 'OutOfMemoryError'"  # Rust, OpenCV
    r"|Out of memory allocating \d+ bytes\."  # XLA's client for the CPU
    r"|running low on memory|OUT_OF_HOST_MEMORY|HOST_ALLOCATION_FAILED|could not allocate pinned host"
)
# TensorFlow, XLA and ONNX Runtime use one allocator for both memories. RESOURCE_EXHAUSTED alone proves nothing: it is
# also their status, and gRPC's, for a full disk, a quota or a message that is too long.
_EITHER_ALLOCATOR = re.compile(
    r"OOM when allocating|Out of memory while trying to allocate|Dst tensor is not initialized"
    r"|(RESOURCE_EXHAUSTED:|\}\}|^)\s*(failed to allocate memory|Out of memory)"
    r"|Failed to allocate memory for requested buffer"
)
_ALLOCATOR_NAME = re.compile(r"(?:by|with) allocator (\w+)")
_DEVICE_NAME = re.compile(r"\b(?:device:(?:XLA_)?)?([CG]PU):\d")

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FRAME = re.compile(r'^( *)File "([^"\n]+)", line \d+.*(?:\n\1 +(.*))?(?:\n\1 +.*)*', re.MULTILINE)
_ERROR_LINE = re.compile(r"^\s*((?:\w+\.)*)(\w*(?:Error|Exception|Exhausted|Rendezvous))(?::\s?|$)", re.MULTILINE)


class Exhaustion(NamedTuple):
    device: Device
    error: str  # the name of the class that says so, if that is known
    line: str  # the line of its message that says so


def exhaustion_of(error: Raised, used: Device) -> Exhaustion | None:
    """Judge one exception, with any traceback that it quotes. `used` is the device that the run was seen to use."""
    if _packages(error) & _CLIENTS:
        return None
    quoted = _quoted_by(error)
    if quoted is None:
        return _exhaustion(error, used)
    if _packages(quoted) & _CLIENTS:
        return None
    # DataLoader and Ray give their own error the worker's class, which counts too.
    return _exhaustion(quoted, used) or _exhaustion(error, used, quoted.message)


def exhaustion_in_log(line: str, used: Device) -> Exhaustion | None:
    """Judge one of the last lines of a program that had no probe to report its error."""
    named = _ERROR_LINE.match(line)
    error = _named_by(named, line, "") if named else Raised(types=[""], message=line)
    return exhaustion_of(error, used)


def _packages(error: Raised) -> set[str]:
    return {module.partition(".")[0] for module in error.modules}


def _quoted_by(error: Raised) -> Raised | None:
    """Return the error at the end of a traceback in the message, as a worker's parent gives it.

    The traceback's lines of source are left out, since they may mention errors that did not happen.
    """
    message = _COLOUR.sub("", error.message)
    frames = list(_FRAME.finditer(message))
    if not frames:
        return None
    innermost = frames[-1]
    rest, origin = message[innermost.end() :], f"{innermost[2]} {innermost[3] or ''}"
    if named := _ERROR_LINE.match(rest):
        return _named_by(named, rest, origin)
    # TensorFlow lists the frames that built a graph in the middle of its own message.
    return Raised(types=error.types, modules=error.modules, message=_FRAME.sub("", message), origin=error.origin)


def _named_by(named: re.Match[str], text: str, origin: str) -> Raised:
    return Raised(types=[named[2]], modules=[named[1]], message=text[named.end() :], origin=origin)


def _exhaustion(error: Raised, used: Device, message: str | None = None) -> Exhaustion | None:
    lines = [line.strip() for line in (error.message if message is None else message).strip().splitlines()]
    for line in lines:
        if device := _device_in(line, error, used):
            return Exhaustion(device, error.types[0], line)
    device = _device_of_type(error)
    return Exhaustion(device, error.types[0], lines[0] if lines else "") if device else None


def _device_in(line: str, error: Raised, used: Device) -> Device | None:
    if _GPU_ALLOCATOR.search(line):
        return "gpu"
    if _GPU_DRIVER.search(line):
        return "cpu" if _PINNED.search(f"{line} {error.origin}") else "gpu"
    if _HOST_ALLOCATOR.search(line):
        return "gpu" if _is_gpus_bad_alloc(error) else "cpu"
    if not _EITHER_ALLOCATOR.search(line):
        return None
    if allocator := _ALLOCATOR_NAME.search(line):
        return "cpu" if re.search("cpu|host", allocator[1], re.IGNORECASE) else "gpu"
    if devices := _DEVICE_NAME.findall(line):
        return "gpu" if devices[-1] == "GPU" else "cpu"  # A failed copy names its destination last.
    return "gpu" if _packages(error) & {"jax", "jaxlib"} else used  # JAX has this allocator only for a GPU.


def _device_of_type(error: Raised) -> Device | None:
    if _TYPES.isdisjoint(error.types):
        return None
    packages = _packages(error)
    is_gpus = "torch" in packages or packages & _GPU_PACKAGES  # PyTorch raises a RuntimeError for the host.
    return "gpu" if is_gpus and not _PINNED.search(error.origin) else "cpu"


def _is_gpus_bad_alloc(error: Raised) -> bool:
    """Cython turns C++'s bad_alloc into a plain MemoryError, whichever memory a library allocates."""
    folders = error.origin.partition(".py")[0].split("/")
    return "bad_alloc" in error.message and not _GPU_PACKAGES.isdisjoint(folders) and not _PINNED.search(error.origin)
