"""The supervisor of `measure()`. It is a separate process, so that its own memory is not on the curve.

It is started with the program's PID and whether to explain. It prints its own PID first, and the record's path last.
"""

import os
import sys

from leakrepro.errors import LeakreproError
from leakrepro.experiments.run import run_workload
from leakrepro.workload.attached import LiveBlock
from leakrepro.workload.options import Options

if __name__ == "__main__":
    # The supervisor must not be a child of the program, which may wait for all its children, or kill them.
    if os.fork():
        os._exit(0)
    print(os.getpid(), flush=True)
    try:
        print(run_workload(LiveBlock(int(sys.argv[1])), Options(explain=sys.argv[2] == "True"), keeps_saving=True).path)
    except LeakreproError as error:
        sys.exit(f"{error}\n{error.detail}")
