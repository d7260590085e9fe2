# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "onnx", "onnxruntime"]
#
# [tool.leakrepro]
# title = "ONNX Runtime keeps each string of a request"
# source = "https://github.com/microsoft/onnxruntime/issues/22271"
# extra = "onnxruntime"
# frameworks = ["onnxruntime"]
# cause = "python-objects"
# signs = ["lost-references"]
# steps = 300
# devices = ["cpu"]
# fidelity = "real-library"
# report = """A text classifier that was converted from scikit-learn takes more memory the more often its session is
# run. A maintainer traced that to the Python binding, for inputs that are not NumPy arrays."""
# mechanism = """To copy an input of Python strings, the binding takes a reference to each and never gives it back. The
# strings outlive the request, and no variable leads to them."""
# fix = "Upgrade to 1.21. Or pass a NumPy array of fixed-width strings (--array)."
# caveats = """One LabelEncoder takes the place of the reporter's vectorizer and forest. The release is the newest on
# the day of that maintainer's answer."""
#
# [tool.leakrepro.reported]
# python = ">=3.8,<3.13"
# date = 2024-10-23
# sizes = "Random UUIDs as texts."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Each request as a list of strings"
# expect = "stable"
# expect-reported = "leak"
# note = "To see the leak, add --as-reported."
#
# [tool.leakrepro.variants.array]
# role = "fix"
# about = "Each request as a NumPy array"
# knobs = { array = true }
# expect = "stable"
# ///
import random
import uuid
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper


def new_text() -> str:
    return str(uuid.UUID(int=random.getrandbits(128)))


def build_model() -> Any:
    known = [new_text() for _ in range(100)]
    labels = [index % 2 for index in range(len(known))]
    node = helper.make_node(
        "LabelEncoder", ["texts"], ["labels"], domain="ai.onnx.ml", keys_strings=known, values_int64s=labels
    )
    graph = helper.make_graph(
        [node],
        "classifier",
        [helper.make_tensor_value_info("texts", TensorProto.STRING, [None])],
        [helper.make_tensor_value_info("labels", TensorProto.INT64, [None])],
    )
    # onnx would otherwise write its newest format, which the runtime may not read yet.
    operators = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 2)]
    return helper.make_model(graph, ir_version=7, opset_imports=operators)


def run(
    probe: Any,
    *,
    array: bool = False,  # pass the texts as a NumPy array of fixed-width strings
    batch: int = 512,  # texts in a request [1..]
) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = probe.threads
    model = build_model().SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for _ in probe.steps():
        texts = [new_text() for _ in range(batch)]
        session.run(None, {"texts": np.array(texts) if array else texts})
