"""Follow a step of PyTorch from operation to operation, as a timer is too coarse to catch its peak."""

from __future__ import annotations

import bisect
import collections
import contextlib
import sys
import traceback
from types import FrameType
from typing import Any, Callable, Iterable, Mapping, NamedTuple

from ..frameworks import torch_forward, torch_graph, torch_model, uncompiled, undisturbed
from ..frameworks.torch_tensors import TENSORS
from ..heap import arrays
from ..interpreter import listeners, tracing
from ..interpreter.frames import variable_of
from ..interpreter.stacks import has_stack_room
from ..interpreter.unpatched import _thread, time
from ..program import files
from ..program.failure import is_program_exception
from .account import Account, Moment
from .inventory import MOST_GRAPH_NODES, MOST_SHAPES
from .meter import Meter
from .place import COMPILING, IMPORTING, Place, phase_of_code, place_of
from .profile import StepProfile

MOST_SECONDS = 0.6  # Following one step may cost this much.
MOST_MARKS = 20_000
MOST_BACKWARD_PASSES = 3  # This ends the trace where nothing marks the end of a step.
RECOUNT = 1.002  # The optimizer's state is counted again each time the peak rises by this factor.


class Step:
    """What was seen of one memory during a followed step."""

    def __init__(self, account: Account) -> None:
        self.account, self.base = account, account.base
        self.highest: Moment | None = None
        self.top = 0
        self.taken: collections.Counter[Place] = collections.Counter()
        self.profile = StepProfile()
        self.latest = (0, 0)  # the activations and the gradients at the last reading
        self.kept: collections.Counter[int] = collections.Counter()  # The forward pass of each module kept this much.


class _Ran(NamedTuple):
    """A node of the backward pass that has just run."""

    number: int | None  # A node that stores a gradient has none.
    gain: tuple[str, int] | None
    stored: torch_graph.Target | None
    gradients: Iterable[tuple[torch_graph.Target | None, Any]]


class StepTracer(tracing.LineListener):
    """Reads the level after each of the user's lines, each module, and each node of the backward pass."""

    def __init__(self, meter: Meter, accounts: Mapping[str, Account], model: torch_model.Model, thread: int) -> None:
        self._meter, self._accounts, self.model, self._thread = meter, accounts, model, thread
        self.steps = {device: Step(account) for device, account in accounts.items()}
        self.shapes: dict[Any, list[str]] = {}  # the shapes that each line and module saved for the backward pass
        self.inputs: dict[int, int] = {}  # the bytes given to each module
        self.input_shape: tuple[int, ...] = ()  # of the model's first argument
        self.clips_gradients = False
        self.began, self.has_ended, self.is_whole = time.monotonic(), False, True
        self.place = Place()  # the place that is running
        self._wanted: dict[str, bool] = {}  # by file
        self._marks: list[int] = []  # autograd's count of nodes as each place began
        self._marked: list[Place] = []
        self._entered: list[tuple[int, dict[str, int]]] = []  # the modules that are running, and the levels before
        self._hooks: list[Any] = []
        self._counted_in: str | None = ""
        self._node = 0  # In the backward pass, this is the number of the node that ran last.
        self._summing: list[torch_graph.Target] = []
        self._backward_depth = self._backward_passes = self._depth = 0
        self._deepest = -sys.maxsize
        self._is_busy = False
        self.cost = 0.0
        meter.take_excess()
        self.passes = 0  # A counted loop has made this many passes during the trace.

    def end(self, is_whole: bool = True) -> bool:
        """Any thread may call this. The traced thread stops being traced at its next line."""
        if not self.has_ended:
            self.has_ended, self.is_whole = True, is_whole
        return listeners.remove(self)

    def remove_hooks(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    # ---- In the program's thread ----

    def on_call(self, frame: FrameType) -> bool:
        if self._is_busy or _thread.get_ident() != self._thread:
            return False
        code = frame.f_code
        self.cost += 2 * tracing.EVENT_SECONDS
        self._depth += 1
        if self._depth > self._deepest:
            self._deepest = self._depth
            if not has_stack_room(tracing.ROOM_TO_FOLLOW):
                return self.end()
        phase = phase_of_code(code.co_filename, code.co_name)
        if phase in (IMPORTING, COMPILING):  # These are slow to follow. Another step is followed afterwards.
            return self.end(is_whole=False)
        if tracing.sees_tracing(code) or self.cost > MOST_SECONDS:
            return self.end()
        self.clips_gradients = self.clips_gradients or code.co_filename.endswith(torch_model.CLIPPING_CODE)
        if phase == "backward":
            return self._guarded(self._enter_backward, frame)
        if phase == "forward" and code.co_name == torch_model.MODULE_CALL:
            return self._guarded(self._enter_module, frame)
        return False

    def on_line(self, frame: FrameType) -> bool:
        if self._is_busy or _thread.get_ident() != self._thread:
            return False
        self.cost += tracing.EVENT_SECONDS
        path = frame.f_code.co_filename
        wanted = self._wanted.get(path)
        if wanted is None:
            is_followed = any(part in path for part in torch_model.FOLLOWED_CODE)
            wanted = self._wanted[path] = files.is_user_file(path) or is_followed
        return wanted and self._guarded(self._move, frame)

    def on_return(self, frame: FrameType) -> bool:
        if self._is_busy or _thread.get_ident() != self._thread:
            return False
        self._depth -= 1
        code = frame.f_code
        phase = phase_of_code(code.co_filename, code.co_name)
        if phase == "backward":
            return self._guarded(self._leave_backward, frame)
        if phase == "forward" and code.co_name == torch_model.MODULE_CALL:
            return self._guarded(self._leave_module, frame)
        return bool(self._wanted.get(code.co_filename)) and self._guarded(self._leave, frame)

    def _guarded(self, work: Callable[[Any], None], argument: Any) -> bool:
        if self.has_ended:
            return self.end()
        began, self._is_busy = time.thread_time(), True
        try:
            with uncompiled(), undisturbed():
                work(argument)
        except Exception as error:
            self.end()
            if not isinstance(error, RecursionError) and is_program_exception(error):
                raise
        finally:
            self._is_busy = False
        self.cost += time.thread_time() - began
        return self.cost > MOST_SECONDS and self.end()

    def _move(self, frame: FrameType | None) -> None:
        """Charge what has changed to the place that has just run. `frame` is the one that runs next."""
        self._read()
        place = place_of([outer for outer, _ in traceback.walk_stack(frame)][::-1]) if frame else Place()
        if place != self.place and not self._backward_depth and len(self._marks) < MOST_MARKS:
            nodes = torch_model.count_nodes()
            if self._marks[-1:] == [nodes]:  # The place before made no node. Keeping it would look like a leak.
                del self._marks[-1], self._marked[-1]
            self._marks.append(nodes)
            self._marked.append(place)
        self.place = place

    def _leave(self, frame: FrameType) -> None:
        self._move(frame.f_back)

    def _read(self, stored: torch_graph.Target | None = None) -> None:
        """`stored` is the parameter whose gradient has just been stored."""
        phase, above = self.place.phase, self._meter.take_excess()
        for device, reading in self._meter.read().items():
            step = self.steps[device]
            account, in_use = step.account, reading.live + reading.objects
            is_new_state = phase == "optimizer" and in_use > RECOUNT * step.top
            if is_new_state or (phase != self._counted_in and not self._backward_depth):
                account.counted = self.model.sizes(on_gpu=device == "gpu")
            step.taken[self.place] += reading.live - account.reading.live
            account.note(reading, self.place)
            if in_use > step.top:
                step.top, step.highest = in_use, account.moment(step.base, step.taken)
            self._note_level(step, above if device == "cpu" else 0, stored)
        self._counted_in = phase

    def _note_level(self, step: Step, above: int, stored: torch_graph.Target | None) -> None:
        """Note the highest level since the last reading, which was `above` the level now."""
        before, account = step.latest, step.account
        step.latest = activations, gradients = account.activations(step.base), account.counted.get("gradients", 0)
        if not self._backward_depth:
            step.profile.note(self.place.phase, torch_model.count_nodes(), activations + above, gradients)
            return
        highest = activations + above + gradients - before[1]
        stored = stored if stored and stored.device == account.device else None
        step.profile.note_backward(self._node, highest, before[1], max(0, highest - before[0]), stored)

    def _enter_module(self, frame: FrameType) -> None:
        self._move(frame)
        self.inputs[self.place.module] = torch_model.size_of_arguments(torch_model.tensors_given(frame)[:1])
        if not self.input_shape and self.place.phase == "forward":
            self.input_shape = torch_forward.input_shape([outer for outer, _ in traceback.walk_stack(frame)][::-1])
        levels = {device: account.reading.live for device, account in self._accounts.items()}
        self._entered.append((self.place.module, levels))

    def _leave_module(self, frame: FrameType) -> None:
        self._leave(frame)
        module, levels = self._entered.pop() if self._entered else (0, {})
        if not self._backward_depth:
            for device, before in levels.items():
                step = self.steps[device]
                step.kept[module] = step.account.reading.live - before
                if module in self.model.blocks:
                    step.profile.add_block(torch_model.count_nodes(), step.kept[module] - self.inputs[module])

    def _enter_backward(self, frame: FrameType) -> None:
        self._move(frame)
        self._read()
        self._backward_depth += 1
        saved: dict[Any, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        seen: set[Any] = set()
        nodes: list[Any] = []
        for newest in torch_model.graphs_of(variable_of(frame, frame.f_code.co_varnames[0])):
            nodes += TENSORS.nodes_behind(newest, seen, MOST_GRAPH_NODES - len(self._hooks))
        for node in nodes:
            self._hooks.append(node.register_hook(self._hook_for(node)))
            index = bisect.bisect_right(self._marks, TENSORS.number_of(node)) - 1
            if index < 0:  # The node was made before the trace began.
                continue
            for tensor in torch_model.saved_activations(node):
                place, size = self._marked[index], torch_model.size_of(tensor)
                saved[place.line, place.module][arrays.shape_of(tensor, TENSORS)] += size
                saved[place.line, None][arrays.shape_of(tensor, TENSORS)] += size
        if self._backward_depth == 1:
            self._node = torch_model.count_nodes()
            whole = nodes if len(nodes) < MOST_GRAPH_NODES else []  # A part of a graph may lack a use of a tied table.
            precision, sparse = torch_graph.Precision(whole), torch_graph.sparse_tables(whole)
            for step in self.steps.values():
                step.profile.begin_backward(precision, sparse, len(self.model.blocks))
        for key, sizes in saved.items():
            self.shapes.setdefault(key, [shape for shape, _ in sizes.most_common()[:MOST_SHAPES]])

    def _hook_for(self, node: Any) -> Callable[..., None]:
        """The hook must refer to no tensor and no node, since it would keep them alive."""
        gain, stored = torch_model.new_gradient(node), torch_graph.target_of(node)
        targets = [] if torch_graph.passes_on(node) else torch_graph.targets_of(node)
        number = None if stored else TENSORS.number_of(node)

        def after_node(gradients: Any, _: Any) -> None:
            if not self.has_ended:
                self._guarded(self._after_node, _Ran(number, gain, stored, zip(targets, gradients)))

        return after_node

    def _after_node(self, ran: _Ran) -> None:
        if ran.gain:
            with contextlib.suppress(KeyError):
                self._accounts[ran.gain[0]].counted["gradients"] += ran.gain[1]
        if ran.number is not None and self._backward_depth == 1:
            self._node = ran.number
        computed = [target for target, gradient in ran.gradients if target and torch_graph.is_for(gradient, target)]
        for target in computed:
            self.steps[target.device].profile.note_computed(target)
        self._read(ran.stored)
        if not ran.stored:
            for target in self._summing:
                self.steps[target.device].profile.note_summed(target)
        self._summing = computed

    def _leave_backward(self, frame: FrameType) -> None:
        self._backward_depth = max(0, self._backward_depth - 1)
        if not self._backward_depth:
            self.remove_hooks()
            self._backward_passes += 1
            for step in self.steps.values():
                step.profile.end_backward()
            self._counted_in = ""
        self._leave(frame)
        if self._backward_passes >= MOST_BACKWARD_PASSES:
            self.end()
