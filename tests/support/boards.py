"""Read a log folder with TensorBoard's own loader."""

import sys
import types

# With this module, TensorBoard does not import TensorFlow into the test's process.
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")


class Board:
    """It stays open, and reads on from where it stopped, as a running TensorBoard does."""

    def __init__(self, folder):
        from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

        self.folder, self.runs = folder, EventMultiplexer()

    def read(self, tag):
        from tensorboard.util.tensor_util import make_ndarray

        self.runs.AddRunsFromDirectory(str(self.folder)).Reload()
        [run] = self.runs.Runs()
        return [(event.step, make_ndarray(event.tensor_proto).item()) for event in self.runs.Tensors(run, tag)]
