# The names that __init__.py imports only when they are used.
from leakrepro.live import Run as Run
from leakrepro.live import load as load
from leakrepro.live import measure as measure

__version__: str
__all__ = ["Run", "load", "measure", "step"]

def step() -> None: ...
def load_ipython_extension(shell: object) -> None: ...
