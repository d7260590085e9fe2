"""Find other releases of Python."""

import functools
import os
import subprocess
from pathlib import Path


@functools.cache
def old_python(version="3.7"):
    """The path of that interpreter, from the PATH or pyenv; None if there is none. "3.14t" is a free-threaded one."""
    # A free-threaded build may also be installed under the ordinary name.
    is_that_build = f"import sys; sys.exit(('t' in sys.abiflags) != {version.endswith('t')})"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*pyenv.glob(f"versions/{version}.*/bin"), *map(Path, os.get_exec_path())]
    for python in (folder / f"python{version}" for folder in folders):
        if python.exists() and subprocess.run([python, "-c", is_that_build], capture_output=True).returncode == 0:
            return python
    return None
