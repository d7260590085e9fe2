"""Where the program is: the user's line, the part of the step, and the module that is running."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType, FrameType
from typing import NamedTuple, Sequence

from ..frameworks import PHASE_CODE, is_model_code, keras, torch_model
from ..interpreter.frames import variable_of
from ..program.files import Line, installed, is_user_file

IMPORTING, COMPILING = "importing", "compiling"
_READING_DATA = ("/numpy/lib/_npyio", "/numpy/lib/npyio", "/pandas/io/", "/pyarrow/")
_EVALUATING = re.compile(r"(^|_)(eval|evaluate|evaluation|validate|validation|predict)(_|$)")


class Place(NamedTuple):
    line: Line | None = None
    phase: str | None = None
    module: int = 0  # This is the id of the innermost PyTorch module that is running.
    runs_model: bool = False
    outer_lines: tuple[Line, ...] = ()  # These are the lines of the script and of the function that it calls.


@functools.lru_cache(maxsize=4096)
def phase_of_code(path: str, function: str) -> str | None:
    if path.startswith("<frozen importlib"):
        return IMPORTING
    if is_user_file(path):
        return None
    place = installed.place_of(path)
    if any(part in path for part in _READING_DATA) or (place and place.inside.startswith("datasets/")):
        return "loading"
    return next((phase for part, name, phase in PHASE_CODE if part in path and name in ("", function)), None)


def place_of(stack: Sequence[FrameType]) -> Place:
    """`stack` has the outermost frame first."""
    lines: list[Line] = []
    phase, modules, runs_model = None, [], False
    evaluator = ""  # the innermost function whose name says whether this is training
    for frame in stack:
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if is_user_file(path):
            lines.append((path, frame.f_lineno or 0))
            phase = None if phase == IMPORTING else phase  # The user's own module may do anything as it loads.
        if phase == "optimizer" and "closure" in function:  # Lightning runs the model inside the optimizer's step.
            phase = None
        evaluator = function if _says_what_runs(path, function) else evaluator
        runs_model = runs_model or is_model_code(path)
        inner = phase_of_code(path, function)
        if inner == "forward" and function == torch_model.MODULE_CALL:
            modules.append(variable_of(frame, "self"))
        # Checkpointing runs a forward pass inside the backward one, and a compiler runs all of them.
        if inner == IMPORTING or (inner and phase not in (IMPORTING, COMPILING, "backward")):
            phase = inner
    is_evaluating = torch_model.is_evaluating(modules[0]) if modules else bool(evaluator) and "train" not in evaluator
    if is_evaluating and modules and not _EVALUATING.search(evaluator) and _is_training(stack):
        is_evaluating = False
    if is_evaluating and phase in (None, "forward"):
        phase = "evaluation"
    return Place(lines[-1] if lines else None, phase, id(modules[-1]) if modules else 0, runs_model, tuple(lines[:2]))


def _is_training(stack: Sequence[FrameType]) -> bool:
    """A model can be trained in evaluation mode. One that `from_pretrained` loads is in that mode at first."""
    own = (frame for frame in stack if is_user_file(frame.f_code.co_filename))
    return any(_leads_to_backward(frame.f_code, frame.f_lasti) for frame in own)


@functools.lru_cache(maxsize=256)
def _leads_to_backward(code: CodeType, offset: int) -> bool:
    """Whether the code asks for gradients after this instruction, before its loop goes round or it calls `train`."""
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if instruction.opcode in dis.hasname and instruction.argval in ("backward", "grad", "train"):
            return bool(instruction.argval != "train")
        if instruction.opname in ("JUMP_BACKWARD", "JUMP_ABSOLUTE") and instruction.argval <= offset:
            return False
    return False


@functools.lru_cache(maxsize=4096)
def _says_what_runs(path: str, function: str) -> bool:
    return (is_user_file(path) or keras.LOOP_CODE in path) and (
        "train" in function or bool(_EVALUATING.search(function))
    )
