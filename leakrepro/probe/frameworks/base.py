from __future__ import annotations

import collections
import contextlib
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from ..interpreter.stacks import own_stack
from ..program.files import Origin, is_foundation, origin_of

MAX_ORIGINS = 20  # between two readings

Tick = Callable[[str], None]  # told what kind of step has ended
StepHook = Callable[[Any, Tick], None]  # given a module as soon as it is imported


class Buffer(NamedTuple):
    """An array's data, which Python does not count."""

    address: int  # 0 if the array is its only owner
    size: int
    shown: int  # the bytes that this array uses of it
    sharers: int
    on_gpu: bool
    keeps_file_open: bool = False
    data: int = 0  # where its bytes are, if that is in the process's own memory


class Arrays:
    """What a walk of the heap asks about one type of array. No answer may run code of the program's."""

    class_name = ("", "")  # its package and its name
    part = "arrays"  # of the peak, unless its type or its variable says more
    is_told_by_name = True  # Only a variable's name shows which of them are parameters, gradients or state.
    is_listed = False  # `live_buffers` gives all that are alive.

    def buffer_of(self, array: Any) -> Buffer:
        """Raises if it cannot be told, as for a sparse array."""
        raise NotImplementedError

    def field_of(self, array: Any, name: str) -> Any:
        return getattr(array, name)

    def data_address(self, array: Any) -> int:
        """The same as that of a NumPy array whose data it shares. Zero if unknown."""
        return 0

    def version_of(self, array: Any) -> Any:
        """It changes when the array's graph is extended in place."""
        return None

    def gradient_of(self, array: Any) -> list[Any] | None:
        """The dense arrays that it is made of. None unless the array is known to be a parameter."""
        return None

    def donated_buffer(self, array: Any) -> Buffer | None:
        """The one that it had, if it has given that to a computation."""
        return None

    def live_buffers(self) -> list[Buffer]:
        """Of every array that is alive and has its data, if they are listed."""
        return []

    def graph_of(self, array: Any) -> Any:
        """The newest node of the graph that it keeps for a backward pass, if any."""
        return None

    def nodes_before(self, node: Any) -> Iterator[Any]:
        raise NotImplementedError

    def saved_by(self, node: Any) -> Iterator[Any]:
        raise NotImplementedError

    def kept_gradient(self, array: Any) -> list[Any]:
        """The dense arrays that it keeps, out of Python's sight, as its gradient."""
        return []

    def leaves_of(self, node: Any) -> list[Any]:
        """The inputs that it keeps in order to give them their gradient."""
        return []

    def number_of(self, node: Any) -> int:
        """Nodes are numbered as they are made. Zero if that cannot be read."""
        return 0

    def nodes_behind(self, newest: Any, seen: set[Any], most: int) -> Iterator[Any]:
        """Those that are not in `seen`, until that has `most`."""
        pending = collections.deque([newest])
        while pending and len(seen) < most:
            node = pending.popleft()
            if node not in seen:
                seen.add(node)
                yield node
                pending.extend(self.nodes_before(node))


class Framework:
    """No reading may start a backend that the program has not started."""

    name = ""
    array_types: tuple[Arrays, ...] = ()
    variable_types: tuple[Arrays, ...] = ()  # These are arrays for the peak, and plain objects in a search for a leak.
    model_code: tuple[str, ...] = ()  # parts of the paths whose code shows that a loop runs a model
    compiler_code: tuple[str, ...] = ()  # and of those whose code calls the user's functions to trace them
    phase_code: tuple[tuple[str, str, str], ...] = ()  # part of a path, a function or "" for any, and what it does
    optimizer_code: tuple[str, ...] = ()  # Loops in these paths go round within one step, so --steps ignores them.
    converted_prefixes: tuple[str, ...] = ()  # Its compiler puts these before the names of functions that it rewrites.
    roles: Mapping[tuple[str, str], str] = {}  # what the arrays in a class are, by its package and its name or ""
    without_arrays: tuple[str, ...] = ()  # modules whose many objects need not be searched for arrays
    step_hooks: Mapping[str, StepHook] = {}  # by module
    clears_everything = True  # whether clear_caches() frees all that compiling kept
    clears_harmlessly = True  # whether the program works as before afterwards

    def __init__(self, module: Any) -> None:
        self.module = module
        self.subjects: dict[str, str] = {}  # counter -> the function that last moved it
        self.compiled = 0  # times
        self.last_compiled: collections.deque[str] = collections.deque(maxlen=8)
        self.origins: dict[str, dict[tuple[Origin, str], int]] = {}  # and how often it moved at each place

    def note_compiling(self, counter: str, function: str) -> None:
        """In the thread that compiles. The framework's own lines are not where to look."""
        self.subjects[counter] = function
        self.compiled += 1
        self.last_compiled.append(function.rpartition("(")[2].rstrip(")"))  # JAX says jit(name)
        with contextlib.suppress(RecursionError):
            at, library = origin_of(own_stack())
            place = Origin(at, None if library is None or is_foundation(library[0]) else library), function
            counts = self.origins.setdefault(counter, {})
            if place in counts or len(counts) < MAX_ORIGINS:
                counts[place] = counts.get(place, 0) + 1

    def control(self, seed: int, threads: int) -> None:
        """Set what environment variables cannot."""

    def buffers(self) -> dict[str, float]:
        """The entries in each native buffer that has a limit, and that limit."""
        return {}

    def counters(self) -> dict[str, float]:
        return {}

    def arrays(self, wait: bool) -> dict[str, float]:
        """Counters that take time in proportion to the number of arrays."""
        return {}

    def has_gpu(self) -> bool:
        return False

    def uses_gpu(self) -> bool:
        """Asked after the first step. Most frameworks take a GPU if they can."""
        return self.has_gpu()

    def gpu_readings(self) -> list[dict[str, int]]:
        """For each device, `gpu_allocated` and `gpu_peak`, and perhaps `gpu_reserved` and `gpu_limit`.

        Empty until a GPU is in use.
        """
        return []

    def gpu_layers(self) -> dict[str, int]:
        """Their sums. With several devices, each that is in use has its own too."""
        readings = self.gpu_readings()
        layers: collections.Counter[str] = collections.Counter()
        for number, reading in enumerate(readings):
            layers.update(reading)
            if len(readings) > 1 and (reading.get("gpu_peak") or reading.get("gpu_reserved")):
                layers.update({f"{layer}:{number}": size for layer, size in reading.items() if layer != "gpu_peak"})
        return dict(layers)

    def has_caches(self) -> bool:
        return False

    def clear_caches(self) -> None:
        """This is called only if `has_caches` returns True."""
        raise NotImplementedError
