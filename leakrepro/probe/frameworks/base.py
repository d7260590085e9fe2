"""The interface that a framework's file fills in. Only `name`, `class_name` and `buffer_of` have no default."""

from __future__ import annotations

import collections
import contextlib
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Tuple

from ..interpreter.stacks import own_stack
from ..program.files import Origin, is_framework_file, origin_of

MAX_ORIGINS = 20  # between two readings

Tick = Callable[[str], None]  # It is given the kind of step that has ended: one of HOOKS in steps/counter.py.
StepHook = Callable[[Any, Tick], None]  # It is given a module as soon as that is imported.


GpuFrame = Tuple[str, int, str]  # a file, a line and a function


class GpuStack(NamedTuple):
    frames: tuple[GpuFrame, ...]  # the innermost first
    size: int  # the bytes that are alive


class StacksUnavailableError(Exception):
    """Its message says why. Unless it is only `for_now`, the framework is not asked again."""

    def __init__(self, reason: str, for_now: bool = False) -> None:
        super().__init__(reason)
        self.for_now = for_now


class Buffer(NamedTuple):
    """An array's data, which Python does not count."""

    address: int  # This identifies data that arrays share. It is 0 if the array is its only owner.
    size: int
    shown: int  # This array uses so many bytes of the buffer.
    sharers: int  # This many arrays share the buffer.
    on_gpu: bool
    keeps_file_open: bool = False
    data: int = 0  # where its bytes are, if that is in the process's own memory


class Arrays:
    """What a walk of the heap asks about one type of array. No answer may run code of the program's."""

    class_name = ("", "")  # its package and its name
    part = "arrays"  # The peak counts them under this part, unless their type or their variable says more.
    is_told_by_name = True  # Only a variable's name shows which of them are parameters, gradients or state.
    is_listed = False  # This is true if `live_buffers` returns all that are alive.

    def buffer_of(self, array: Any) -> Buffer:
        """Return the array's data. It may raise if that cannot be told, as for a sparse array."""
        raise NotImplementedError

    def field_of(self, array: Any, name: str) -> Any:
        return getattr(array, name)

    def data_address(self, array: Any) -> int:
        """Return the address of its data, as a NumPy array that shares the data would give it. Zero means unknown."""
        return 0

    def version_of(self, array: Any) -> Any:
        """Return a value that changes when the array's graph is extended in place."""
        return None

    def gradient_of(self, array: Any) -> list[Any] | None:
        """Return the dense arrays that make up its gradient, or None unless it is known to be a parameter."""
        return None

    def donated_buffer(self, array: Any) -> Buffer | None:
        """Return the buffer that the array had, if it has donated that to a computation."""
        return None

    def live_buffers(self) -> list[Buffer]:
        """Return the buffer of every live array that has its data, if the framework lists them."""
        return []

    def graph_of(self, array: Any) -> Any:
        """Return the newest node of the graph that the array keeps for a backward pass, if any."""
        return None

    def nodes_before(self, node: Any) -> Iterator[Any]:
        raise NotImplementedError

    def saved_by(self, node: Any) -> Iterator[Any]:
        raise NotImplementedError

    def kept_gradient(self, array: Any) -> list[Any]:
        """Return the dense arrays that it keeps as its gradient, which Python's collector cannot see."""
        return []

    def leaves_of(self, node: Any) -> list[Any]:
        """Return the inputs that the node keeps in order to give them their gradient."""
        return []

    def number_of(self, node: Any) -> int:
        """Return the node's number in the order of creation, or zero if that cannot be read."""
        return 0

    def nodes_behind(self, newest: Any, seen: set[Any], most: int) -> Iterator[Any]:
        """Yield the nodes of the graph that are not in `seen`, and add them to it, until it has `most`."""
        pending = collections.deque([newest])
        while pending and len(seen) < most:
            node = pending.popleft()
            if node not in seen:
                seen.add(node)
                yield node
                pending.extend(self.nodes_before(node))


class Framework:
    """What is known of one framework. No reading may start a backend that the program has not started."""

    name = ""
    array_types: tuple[Arrays, ...] = ()
    variable_types: tuple[Arrays, ...] = ()  # These are arrays for the peak, and plain objects in a search for a leak.
    model_code: tuple[str, ...] = ()  # Code with one of these in its path shows that a loop runs a model.
    compiler_code: tuple[str, ...] = ()  # Code with one of these in its path calls the user's functions to trace them.
    # Each entry is a part of a path, a function's name or "" for any, and the phase of the step that it runs.
    phase_code: tuple[tuple[str, str, str], ...] = ()
    optimizer_code: tuple[str, ...] = ()  # Loops in these paths go round within one step, so --steps ignores them.
    converted_prefixes: tuple[str, ...] = ()  # Its compiler puts these before the names of functions that it rewrites.
    # This says what the arrays in an object are for. The key is its package, and its class's name or "" for any.
    roles: Mapping[tuple[str, str], str] = {}
    without_arrays: tuple[str, ...] = ()  # modules whose many objects need not be searched for arrays
    step_hooks: Mapping[str, StepHook] = {}  # by module
    clears_everything = True  # Whether clear_caches() frees all that compiling kept.
    clears_harmlessly = True  # Whether the program works as before after clear_caches().

    def __init__(self, module: Any) -> None:
        self.module = module
        self.subjects: dict[str, str] = {}  # For each counter, this is the function that last moved it.
        self.compiled = 0  # It has compiled this many times.
        self.last_compiled: collections.deque[str] = collections.deque(maxlen=8)
        # This is how often each counter moved at each place.
        self.origins: dict[str, dict[tuple[Origin, str], int]] = {}

    def note_compiling(self, counter: str, function: str) -> None:
        """Note a compilation, in the thread that compiles. The framework's own lines are not kept as its origin."""
        self.subjects[counter] = function
        self.compiled += 1
        self.last_compiled.append(function.rpartition("(")[2].rstrip(")"))  # JAX calls it jit(name).
        with contextlib.suppress(RecursionError):
            at, library = origin_of(own_stack())
            place = Origin(at, None if library is None or is_framework_file(library[0]) else library), function
            counts = self.origins.setdefault(counter, {})
            if place in counts or len(counts) < MAX_ORIGINS:
                counts[place] = counts.get(place, 0) + 1

    def control(self, seed: int, threads: int) -> None:
        """Set a scenario's seed and threads, as far as environment variables cannot."""

    def buffers(self) -> dict[str, float]:
        """Return the number of entries in each native buffer that has a limit, and that limit."""
        return {}

    def counters(self) -> dict[str, float]:
        return {}

    def arrays(self, wait: bool) -> dict[str, float]:
        """Return the counters that take time in proportion to the number of arrays."""
        return {}

    def compiled_step(self) -> dict[str, int]:
        """Return what the compiler says of its step, in bytes.

        `temporaries` are its scratch space. `results` could take the place of its arguments, and `undonated` is the
        part of those that gets new buffers. This may let other threads run, so never call it during a pause.
        """
        return {}

    def has_gpu(self) -> bool:
        return False

    def uses_gpu(self) -> bool:
        """This is asked after the first step. Most frameworks take a GPU if they can."""
        return self.has_gpu()

    def gpu_readings(self) -> list[dict[str, int]]:
        """Return each device's `gpu_allocated` and `gpu_peak`, and perhaps `gpu_reserved` and `gpu_limit`.

        The list is empty until a GPU is in use. If one is in use and cannot be read, this raises.
        """
        return []

    def gpu_layers(self) -> dict[str, int]:
        """Return the sums over all devices. With several devices, each that is in use also gets its own layers."""
        readings = self.gpu_readings()
        layers: collections.Counter[str] = collections.Counter()
        for number, reading in enumerate(readings):
            layers.update(reading)
            if len(readings) > 1 and (reading.get("gpu_peak") or reading.get("gpu_reserved")):
                layers.update({f"{layer}:{number}": size for layer, size in reading.items() if layer != "gpu_peak"})
        return dict(layers)

    def gpu_settings(self) -> str | None:
        """Return the options of its GPU allocator, or None if it has none or no GPU is in use."""
        return None

    def gpu_devices(self) -> list[dict[str, Any]]:
        """Return the fields of a record's `Gpu` for each device. This is asked once `gpu_settings` has an answer."""
        return []

    def start_gpu_stacks(self) -> None:
        """Have its allocator keep stacks, from whenever the program starts a GPU. This may follow a stop."""

    def gpu_stacks(self) -> list[GpuStack] | None:
        """Return what is alive on all its GPUs, if it can tell. It may raise StacksUnavailableError."""
        return None

    def stop_gpu_stacks(self) -> None:
        """Undo `start_gpu_stacks`."""

    def after_fork(self) -> None:
        """This is called in a forked child, before anything else."""

    def has_caches(self) -> bool:
        return False

    def clear_caches(self) -> None:
        """This is called only if `has_caches` returns True."""
        raise NotImplementedError
