"""Start one of leakrepro's own modules in a process of its own, and know such a process again."""

import sys
from pathlib import Path

# This very leakrepro, and not one that the working folder or the path may have.
_RUN_MODULE = (
    "import importlib.util as u, runpy, sys; sys.path[:] = filter(None, sys.path); "
    "spec = u.spec_from_file_location('leakrepro', sys.argv.pop(1)); "
    "spec.loader.exec_module(sys.modules.setdefault('leakrepro', u.module_from_spec(spec))); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def module_command(module: str) -> list[str]:
    return [sys.executable, "-c", _RUN_MODULE, str(Path(__file__).parents[2] / "__init__.py"), module]


def is_helper(pid: int) -> bool:
    try:
        return _RUN_MODULE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
