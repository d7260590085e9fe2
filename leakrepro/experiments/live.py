"""The supervisor of `measure()`: a process apart, so that its own memory is not on the curve.

It is started with the program's PID and whether to explain. Its last line is the path of the record.
"""

import sys

from leakrepro.errors import LeakreproError
from leakrepro.experiments.run import run_workload
from leakrepro.workload.attached import LiveBlock
from leakrepro.workload.options import Options

if __name__ == "__main__":
    try:
        print(run_workload(LiveBlock(int(sys.argv[1])), Options(explain=sys.argv[2] == "True"), keeps_saving=True).path)
    except LeakreproError as error:
        sys.exit(f"{error}\n{error.detail}")
