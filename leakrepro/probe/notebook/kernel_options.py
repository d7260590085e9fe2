"""Give leakrepro's options to a kernel that it has started. A wrapper script may drop or refuse them as arguments."""

from __future__ import annotations

import json
import os
import sys

from ..interpreter.imports import when_imported

VARIABLE = "LEAKREPRO_KERNEL"  # It has the connection file and the options, as JSON.


def add_kernel_options() -> None:
    if VARIABLE in os.environ:
        when_imported("ipykernel.kernelapp", _add_to_arguments)


def _add_to_arguments(module: object) -> None:
    """A kernel that the notebook starts has another connection file, and so is left alone."""
    connection_file, *options = json.loads(os.environ.get(VARIABLE, '[""]'))
    if any(word.endswith(connection_file) for word in sys.argv[1:]):
        sys.argv += [option for option in options if option not in sys.argv]
