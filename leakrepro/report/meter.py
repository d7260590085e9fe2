"""The meter that repro.py and test_leak.py carry, so that they need no leakrepro.

embedding.py copies in the definitions that a script uses. This file therefore runs on Python 3.7, imports only the
standard library, and has nothing at its top level but imports, functions and classes.
"""

import atexit
import contextlib
import ctypes
import importlib
import os
import random
import sys
import threading
import time
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple


class Plan(NamedTuple):
    """What to measure, and what the reported run did. Sizes are in MiB."""

    column: str  # the figure that grew in the reported run
    steps: int
    seconds: float
    read_every: float  # steps, or seconds if the run is judged by time
    print_every: int  # readings
    warmup_steps: int
    measured: str  # a sentence about the reported run
    reported_rate: Optional[float] = None  # a step; None unless the reported run leaked
    reported_total: float = 0
    reported_count: Optional[str] = None  # what piled up, if that was not memory
    counts: Sequence[Tuple[str, str]] = ()  # what else to count, each with its folder in /proc/self
    stops_early: bool = False  # the reported run was stopped before its own end
    limit: int = 0


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def read_proc(*fields: str, path: str = "/proc/self/status") -> float:
    with open(path) as file:
        return sum(int(line.split()[1]) for line in file if line.startswith(fields)) / 1024


def provide_leakrepro(step: Callable[[], None] = lambda: None) -> None:
    """Stand in for the package, because the script calls leakrepro.step()."""
    module: Any = type(sys)("leakrepro")
    module.step = step
    sys.modules["leakrepro"] = module


class ProcessTree:
    """This process and all that it has started."""

    def descendants(self) -> List[str]:
        parents = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
                parents[pid] = file.read().rpartition(b")")[2].split()[1].decode()
        family = [str(os.getpid())]
        for pid in family:
            family += [child for child in parents if parents[child] == pid]
        return family[1:]

    def size(self) -> float:
        total = 0.0
        for pid in [str(os.getpid()), *self.descendants()]:
            with contextlib.suppress(OSError):  # It may just have ended.
                total += read_proc("Pss_Anon:", "Pss_Shmem:", path=f"/proc/{pid}/smaps_rollup")
        return total

    def kill_descendants(self) -> None:
        for pid in self.descendants():
            with contextlib.suppress(OSError):
                os.kill(int(pid), 9)


def read_torch_gpu() -> Dict[str, float]:
    torch = sys.modules["torch"]
    gpu = torch.xpu if hasattr(torch, "xpu") and torch.xpu.is_initialized() else torch.cuda
    return {"GPU": gpu.memory_allocated() / 2**20, "GPU reserved": gpu.memory_reserved() / 2**20}


def read_jax_gpu() -> Dict[str, float]:
    if not sys.modules["jax._src.xla_bridge"]._backends:  # Asking any sooner would start a backend.
        return {}
    return {"GPU": sys.modules["jax"].local_devices()[0].memory_stats()["bytes_in_use"] / 2**20}


def read_tensorflow_gpu() -> Dict[str, float]:
    if not sys.modules["tensorflow.python.eager.context"]._context._context_handle:  # Asking would start it.
        return {}
    return {"GPU": sys.modules["tensorflow"].config.experimental.get_memory_info("GPU:0")["current"] / 2**20}


class Meter:
    """Prints this program's memory in MiB, and says at the end whether it saw the reported leak."""

    unit, digits = "step", 0
    warmup_share = 0.2  # of the run, which is not judged

    def __init__(self, plan: Plan, tree: Any = None, read_gpu: Callable[[], Dict[str, float]] = dict) -> None:
        self.plan, self.tree, self.read_gpu = plan, tree, read_gpu
        self.readings: List[Tuple[float, Dict[str, float]]] = []
        self.steps, self.pid, self.is_at_limit = 0, os.getpid(), False
        self.has_ended = False
        self.clean_up: Callable[[], object] = lambda: None
        self.using_files = threading.RLock()  # A file that the limit's thread has open must not be counted.
        self.mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)  # It needs glibc 2.33 or newer.
        if self.mallinfo:
            self.mallinfo.restype = MallocInfo

    def start(self) -> None:
        atexit.register(self.conclude)
        if self.plan.limit:
            threading.Thread(target=self.enforce_limit, daemon=True).start()

    def step(self) -> None:
        if os.getpid() != self.pid:
            return
        self.steps += 1
        is_last = self.steps == self.plan.steps
        if is_last or self.steps % self.plan.read_every == 0:
            self.take_reading(self.steps, is_last)
        if is_last and self.plan.stops_early:
            sys.exit()

    def take_reading(self, position: float, is_last: bool = False) -> None:
        sizes = {"resident": read_proc("RssAnon"), "objects": sys.getallocatedblocks() * 64 / 2**20}  # 64 bytes each
        if self.mallinfo:
            fields = self.mallinfo().fields
            sizes["malloc"] = (fields[4] + fields[7]) / 2**20  # In use: hblkhd + uordblks.
        if self.tree:
            sizes["processes"] = self.tree.size()
        with contextlib.suppress(Exception):  # The GPU is not in use yet, or this release cannot say.
            sizes.update(self.read_gpu())
        row = "".join(f"  {name} {size:9.2f}" for name, size in sizes.items()) + " MiB"
        for name, folder in self.plan.counts:
            with self.using_files:
                sizes[name] = len(os.listdir(f"/proc/self/{folder}")) - (folder == "fd")  # Listing opens one itself.
            row += f"  {name} {sizes[name]:6.0f}"
        self.readings.append((position, sizes))
        if is_last or len(self.readings) % self.plan.print_every == 0:
            print(f"{self.unit} {position:7.{self.digits}f}{row}", flush=True)

    def lows(self, name: str) -> List[Tuple[float, float]]:
        """The lowest reading of each quarter after warm-up, and its position. Temporary memory does not raise it."""
        end = self.readings[-1][0] if self.readings else 0
        start = max(self.plan.warmup_steps, self.warmup_share * end)
        warm = [(sizes[name], position) for position, sizes in self.readings if name in sizes and position >= start]
        if len(warm) < 8:
            return []
        return [min(warm[len(warm) * quarter // 4 : len(warm) * (quarter + 1) // 4]) for quarter in range(4)]

    def conclude(self) -> None:
        if os.getpid() != self.pid:
            return
        with self.using_files:  # Python aborts if a thread is printing as it shuts down.
            self.has_ended = True
        name = "resident" if self.plan.column == "malloc" and not self.mallinfo else self.plan.column
        lows = self.lows(name)
        if lows:
            (before, start), (after, end) = lows[0], lows[-1]
            span = f"{self.unit} {start:.{self.digits}f} to {end:.{self.digits}f}"
            kib = (after - before) * 1024 / (end - start)
            print(f"Growth ({name}): {after - before:.2f} MiB from {span}, or {kib:.1f} KiB a {self.unit}.")
            for counted, _ in self.plan.counts:
                (before, start), *_, (after, end) = self.lows(counted)
                rate = float(f"{(after - before) / (end - start):.2g}")
                print(f"{counted.capitalize()}: {rate:g} more a {self.unit}.")
        print(f"Peak resident memory: {read_proc('VmHWM'):.0f} MiB.")
        print(self.plan.measured)
        if self.plan.reported_rate is not None:
            print(f"Result: {self.judge(self.lows(self.plan.reported_count or name))}", flush=True)

    def judge(self, lows: List[Tuple[float, float]]) -> str:
        if not lows:
            return "UNCLEAR. The run was too short to tell."
        pairs = [(lows[0], lows[-1]), *zip(lows, lows[1:])]
        rates = [(after - before) / (end - start) for (before, start), (after, end) in pairs]
        share, *parts = [rate / self.reported_rate() for rate in rates]
        is_steady = sorted(parts)[1] > 0.1  # A leak rises more than once.
        seen = f"It grew at {max(0, share):.0%} of the reported rate."
        if share >= 0.25 and is_steady and self.can_show_leak():
            return f"LEAK. {seen}"
        if hasattr(sys, "last_value") or self.is_at_limit or self.ended_early():
            return f"UNCLEAR. The run failed or ended early. {seen}"
        return f"NO LEAK. {seen}" if share < 0.1 else f"UNCLEAR. {seen} Run it again, or for longer."

    def reported_rate(self) -> float:
        return self.plan.reported_rate or 0

    def can_show_leak(self) -> bool:
        return True

    def ended_early(self) -> bool:
        return self.readings[-1][0] < self.plan.steps // 2

    def is_within_limit(self) -> bool:
        with self.using_files:
            return (self.tree.size() if self.tree else read_proc("RssAnon")) < self.plan.limit

    def enforce_limit(self) -> None:
        while self.is_within_limit():
            time.sleep(0.25 if self.tree else 0.02)
        print(f"Out of memory: stopped at the reported run's limit of {self.plan.limit} MiB.")
        self.is_at_limit = True
        self.stop(1)

    def stop(self, status: int) -> None:
        self.conclude()
        sys.stdout.flush()
        if self.tree:
            self.tree.kill_descendants()
        self.clean_up()
        os._exit(status)


class MarkedMeter(Meter):
    """Counts the script's calls of leakrepro.step()."""

    def start(self) -> None:
        super().start()
        provide_leakrepro(self.step)


class OptimizerMeter(Meter):
    def count_steps(self) -> None:
        stepped: List[int] = []  # the optimizers of the current step, since there can be several

        def after_step(optimizer: object, *_: object) -> None:
            if not stepped or id(optimizer) in stepped:
                stepped.clear()
                self.step()
            stepped.append(id(optimizer))

        importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)


def call_after(owner: type, name: str, callback: Callable[[], None]) -> None:
    method = getattr(owner, name)

    def wrapper(*arguments: object, **keywords: object) -> object:
        result = method(*arguments, **keywords)
        callback()
        return result

    setattr(owner, name, wrapper)


class KerasMeter(Meter):
    def count_steps(self) -> None:
        keras = sys.modules.get("tf_keras") or importlib.import_module("keras")
        call_after(keras.callbacks.CallbackList, "on_train_batch_end", self.step)


class BatchMeter(Meter):
    def count_steps(self) -> None:
        call_after(importlib.import_module("torch.utils.data.dataloader")._BaseDataLoaderIter, "__next__", self.step)


class TimedMeter(Meter):
    """For a script whose steps cannot be counted."""

    unit, digits = "second", 2
    warmup_share = 0.4  # It is larger, because a library may still be loading or compiling.

    def count_steps(self) -> None:
        threading.Thread(target=self.watch, args=[time.monotonic()], daemon=True).start()

    def watch(self, began: float) -> None:
        while not self.plan.stops_early or time.monotonic() - began < self.plan.seconds:
            time.sleep(self.plan.read_every)
            with self.using_files:
                if self.has_ended:
                    return
                self.take_reading(time.monotonic() - began)
        self.stop(0)

    def lows(self, name: str) -> List[Tuple[float, float]]:
        """Leave out a fall at the very end. The work has returned by then, and has freed even what it leaked."""
        levels = [(sizes.get(name, 0), index) for index, (_, sizes) in enumerate(self.readings)]
        if levels and max(levels)[1] >= 0.75 * len(levels):
            del self.readings[max(levels)[1] + 1 :]
        return super().lows(name)

    def reported_rate(self) -> float:
        """The reported run's whole growth over this run's time, because this machine may be faster or slower."""
        return self.plan.reported_total / self.readings[-1][0]

    def can_show_leak(self) -> bool:
        return self.readings[-1][0] > self.plan.seconds / 4

    def ended_early(self) -> bool:
        return False


class Probe:
    """Stands in for the `probe` that leakrepro gives to a scenario."""

    def __init__(self, meter: Meter, seed: int, threads: int, device: str) -> None:
        self._meter, self.total_steps = meter, meter.plan.steps
        self.seed, self.threads, self.device = seed, threads, device

    def steps(self) -> Iterator[int]:
        while self._meter.steps < self.total_steps:
            yield self._meter.steps
            self.step()

    def step(self) -> None:
        if self._meter.steps == self.total_steps:
            raise SystemExit
        self._meter.step()

    def phase(self, name: str) -> Any:
        return contextlib.nullcontext({})

    def counter(self, *arguments: object, **keywords: object) -> None:
        pass

    reference = counter

    def refuse(self, reason: str) -> None:
        raise SystemExit(reason)


class ScenarioMeter(Meter):
    def probe(self, seed: int, threads: int, device: str, libraries: Sequence[str]) -> Probe:
        """Seed those libraries as the reported run did."""
        modules = {name: importlib.import_module(name) for name in libraries}
        random.seed(seed)
        if "numpy" in modules:
            modules["numpy"].random.seed(seed)
        # In eager mode, a global seed makes each random operation leak a kernel.
        if "tensorflow" in modules and not modules["tensorflow"].executing_eagerly():
            modules["tensorflow"].compat.v1.set_random_seed(seed)
        if "torch" in modules:
            modules["torch"].manual_seed(seed)
        return Probe(self, seed, threads, device)
