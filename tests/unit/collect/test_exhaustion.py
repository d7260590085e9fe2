"""Which memory ran out. The messages are the libraries' own, and no answer depends on the device that was seen."""

import pytest

from leakrepro.analysis.failure import read_failure
from leakrepro.collect.endings import ending_of_exception, ending_of_exit
from leakrepro.collect.events import Failed
from leakrepro.units import GIB

CPU, GPU = "/job:localhost/replica:0/task:0/device:CPU:0", "/job:localhost/replica:0/task:0/device:GPU:0"
TF = "tensorflow.python.framework.errors_impl"
EXHAUSTED = f"{TF}.ResourceExhaustedError"
TORCH = "torch.OutOfMemoryError builtins.RuntimeError"
RUNTIME, MEMORY, JAX = "builtins.RuntimeError", "builtins.MemoryError", "jax.errors.JaxRuntimeError"
CUDA = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 15.77 GiB"
RMM = "std::bad_alloc: out_of_memory: CUDA error at: /opt/conda/include/rmm/mr/device/cuda_memory_resource.hpp"
RAY = "Task was killed due to the node running low on memory."
NO_TENSOR = "in order to run _EagerConst: Dst tensor is not initialized."


def failure_of(classes, message, origin=""):
    modules, types = zip(*(name.rsplit(".", 1) for name in classes.split()), strict=True)
    return Failed(1, 0, list(types), message, "", None, False, modules=list(modules), origin=origin)


def from_a_worker(error, code="batch = make()", head="Caught RuntimeError in DataLoader worker process 0.\nOriginal "):
    return (
        f'{head}Traceback (most recent call last):\n  File "/a/data.py", line 3, in get\n    {code}\n    ^^^\n{error}\n'
    )


ON_THE_GPU = [
    (TORCH, CUDA),
    (TORCH, "HIP out of memory. Tried to allocate 2.00 GiB"),
    (TORCH, "XPU out of memory. Tried to allocate 2.00 GiB"),
    (TORCH, "Allocation on device 0 would exceed allowed memory. (out of memory)"),
    (RUNTIME, "MPS backend out of memory (MPS allocated: 17.10 GB, max allowed: 18.13 GB). Tried to allocate 2.00 GB"),
    ("torch.AcceleratorError", "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
    (RUNTIME, "CUDA driver error: out of memory"),
    (RUNTIME, "cuda runtime error (2) : out of memory at /pytorch/aten/src/THC/THCStorage.cu:58"),
    (RUNTIME, "HIP error: out of memory"),
    (RUNTIME, "Triton Error [CUDA]: out of memory"),
    (RUNTIME, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    (RUNTIME, "CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`"),
    (RUNTIME, "cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
    (RUNTIME, "cuFFT error: CUFFT_ALLOC_FAILED"),
    (RUNTIME, "Native API failed. Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"),
    ("torch.distributed.DistBackendError", "NCCL error in: x.cpp:1\nLast error:\nCuda failure 2 'out of memory'"),
    (f"{TF}.InternalError", f"Failed copying input tensor from {CPU} to {GPU} {NO_TENSOR}"),
    (EXHAUSTED, f"OOM when allocating tensor with shape[9] and type float on {GPU} by allocator GPU_0_bfc"),
    (EXHAUSTED, f"{{{{function_node __wrapped__AddV2_device_{GPU}}}}} failed to allocate memory [Op:AddV2]"),
    (JAX, "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes."),
    (JAX, "RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (2147483648B) on device ordinal 0"),
    (f"cupy.cuda.memory.OutOfMemoryError {MEMORY}", "Out of memory allocating 512 bytes (allocated so far: 0 bytes)."),
    ("cupy_backends.cuda.api.runtime.CUDARuntimeError", "cudaErrorMemoryAllocation: out of memory"),
    (MEMORY, RMM),
    (MEMORY, f"{RMM}:70: cudaErrorMemoryAllocation out of memory"),
    (MEMORY, "std::bad_alloc: out_of_memory: RMM failure at:pool_memory_resource.hpp:196: Maximum pool size exceeded"),
    (RUNTIME, from_a_worker(f"torch.OutOfMemoryError: {CUDA}")),
    (f"ray.exceptions.RayTaskError {TORCH}", from_a_worker(f"torch.OutOfMemoryError: {CUDA}", head="\x1b[36mray::f ")),
    ("ray.exceptions.RayTaskError", from_a_worker("torch.OutOfMemoryError: Allocation on device", head="")),
]
ON_THE_HOST = [
    (MEMORY, ""),
    (MEMORY, "std::bad_alloc"),
    (f"numpy._core._exceptions._ArrayMemoryError {MEMORY}", "Unable to allocate 7.45 GiB for an array"),
    ("builtins.OSError", "[Errno 12] Cannot allocate memory"),
    (RUNTIME, "DefaultCPUAllocator: can't allocate memory: you tried to allocate 80 bytes"),
    (RUNTIME, "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED"),
    ("ray.exceptions.OutOfMemoryError", RAY),
    ("ray.exceptions.OutOfMemoryError", "Memory on the node was 15.1GB / 15.5GB"),
    (f"{TF}.InternalError", f"Failed copying input tensor from {GPU} to {CPU} {NO_TENSOR}"),
    (EXHAUSTED, f"OOM when allocating tensor with shape[9] and type float on {CPU} by allocator mklcpu"),
    (EXHAUSTED, f"OOM when allocating tensor with shape[9] and type float on {GPU} by allocator gpu_host_bfc"),
    (JAX, "RESOURCE_EXHAUSTED: Out of memory allocating 1125899906842624 bytes."),
    (RUNTIME, from_a_worker("RuntimeError: CUDA error: out of memory", "return data.pin_memory(device)")),
    (RUNTIME, from_a_worker("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8 GiB for an array")),
    ("torch.multiprocessing.spawn.ProcessRaisedException", from_a_worker("MemoryError", head="-- Process 0\n")),
    ("ray.exceptions.RayTaskError", from_a_worker(f"ray.exceptions.OutOfMemoryError: {RAY}", head="")),
]
NEITHER = [
    ("grpc._channel._InactiveRpcError", "status = StatusCode.RESOURCE_EXHAUSTED\ndetails = Received message larger"),
    ("grpc._channel._InactiveRpcError", f"status = StatusCode.INTERNAL\ndetails = {CUDA}"),
    ("google.api_core.exceptions.ResourceExhausted", "429 RESOURCE_EXHAUSTED: Quota exceeded"),
    (RUNTIME, from_a_worker(f"grpc._channel._InactiveRpcError: {CUDA}")),
    (EXHAUSTED, "/data/part-7; Too many open files"),
    (EXHAUSTED, "/ckpt/model.data; No space left on device"),
    (JAX, "RESOURCE_EXHAUSTED: Received message larger than max (5000000 vs. 4194304)"),
    (RUNTIME, "CUDA error: an illegal memory access was encountered"),
    (
        RUNTIME,
        "DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that workers are out of shared",
    ),
    (RUNTIME, "unable to allocate shared memory(shm) for file </torch_7_1_0>: No space left on device (28)"),
    ("ray.exceptions.ObjectStoreFullError", "The local object store is full of objects that are still in scope"),
    ("builtins.ImportError", "libgomp.so: cannot allocate memory in static TLS block"),
    ("builtins.KeyError", from_a_worker("KeyError: 3", 'retry = errors[code] == "CUDA out of memory"')),
    ("builtins.ValueError", "shapes do not match"),
]


@pytest.mark.parametrize("seen", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("classes", "message", "memory"),
    [
        (*error, memory)
        for memory, errors in {"gpu": ON_THE_GPU, "cpu": ON_THE_HOST, None: NEITHER}.items()
        for error in errors
    ],
)
def test_an_error_tells_which_memory_ran_out(classes, message, memory, seen):
    ending = ending_of_exception(failure_of(classes, message), seen)
    assert (ending.exhausted, ending.outcome) == (memory, "out-of-memory" if memory else "crashed")


@pytest.mark.parametrize(
    ("classes", "message", "origin", "memory"),
    [
        (RUNTIME, "CUDA error: out of memory", "train.py batch = batch.pin_memory()", "cpu"),
        (TORCH, CUDA, "train.py batch = batch.pin_memory().cuda()", "gpu"),
        (RUNTIME, "cudaErrorMemoryAllocation: out of memory", "cupy/cuda/pinned_memory.pyx ", "cpu"),
        (MEMORY, "std::bad_alloc", "rmm/pylibrmm/device_buffer.pyx ", "gpu"),
        (MEMORY, "", "/env/site-packages/cudf/core/frame.py names = list(names)", "cpu"),
    ],
)
def test_the_code_that_raised_it_decides_between_two_memories(classes, message, origin, memory):
    assert ending_of_exception(failure_of(classes, message, origin), "gpu").exhausted == memory


@pytest.mark.parametrize("seen", ["cpu", "gpu"])
def test_the_runs_device_decides_where_nothing_else_does(seen):
    graph = 'Graph execution error:\n\nNode a at:\n  File "t.py", line 2, in f\n\nfailed to allocate memory\n'
    assert ending_of_exception(failure_of(EXHAUSTED, graph), seen).exhausted == seen


def test_the_ending_quotes_the_workers_error():
    ending = ending_of_exception(failure_of(RUNTIME, from_a_worker(f"torch.OutOfMemoryError: {CUDA}")), "cpu")
    assert ending.sentence == f"An allocation failed: OutOfMemoryError: {CUDA}"


@pytest.mark.parametrize(
    ("log", "memory"),
    [
        (f"terminate called after throwing an instance of 'rmm::out_of_memory'\n  what():  {RMM}", "gpu"),
        ("terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc", "cpu"),
        ("memory allocation of 4096 bytes failed", "cpu"),
        ('  File "a.py", line 1, in <module>\n    x = [0] * n\nMemoryError', "cpu"),
        ("rpc error: RESOURCE_EXHAUSTED: Received message larger than max (5 vs. 4)", None),
    ],
)
def test_a_log_is_read_in_the_same_way(log, memory):
    assert {ending_of_exit(-6, log, seen, kernel_killed=False).exhausted for seen in ("cpu", "gpu")} == {memory}


@pytest.mark.parametrize(
    "message",
    [
        CUDA,
        "MPS backend out of memory (MPS allocated: 17.10 GB). Tried to allocate 2.00 GB on private pool.",
        "Failed to allocate request for 2.00GiB (2147483648B) on device ordinal 0",
        "std::bad_alloc: out_of_memory: CUDA error (failed to allocate 2147483648 bytes) at: x.hpp",
    ],
)
def test_the_size_that_was_refused_is_read(message):
    assert read_failure(message).asked == 2 * GIB
