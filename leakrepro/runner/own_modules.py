"""Run one of leakrepro's own modules in a new process, and recognise such a process by its command line.

`leakrepro.measure()` imports this module into the user's program, so it imports nothing else of the runner.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

_PACKAGE_FILE = Path(__file__).parents[1] / "__init__.py"
# Unlike `python -m`, this loads the very leakrepro that is running, and not one in the working folder or on the path.
_RUN_MODULE = (
    "import importlib.util as u, runpy, sys; sys.path[:] = filter(None, sys.path); "
    "spec = u.spec_from_file_location('leakrepro', sys.argv.pop(1)); "
    "spec.loader.exec_module(sys.modules.setdefault('leakrepro', u.module_from_spec(spec))); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def module_command(module: str) -> list[str]:
    return [sys.executable, "-c", _RUN_MODULE, str(_PACKAGE_FILE), module]


def is_module_command(argv: Sequence[str]) -> bool:
    return any(_RUN_MODULE in word for word in argv)
