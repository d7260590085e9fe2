"""Start a scenario. This file is run by path, in an interpreter where leakrepro need not be installed."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_leakrepro_probe"


def launch() -> None:
    # This folder on the path would hide the workload's own modules.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)]
    import importlib
    import types

    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [os.path.dirname(HERE)]
    status = importlib.import_module(PACKAGE + ".entry.scenario").main(sys.argv[1])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # A framework's shutdown can take seconds, hang on a thread, or crash.


if __name__ == "__main__":
    launch()
