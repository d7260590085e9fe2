import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

rng = np.random.default_rng(0)
TEAMS = {"refund": 0, "invoice": 0, "password": 1, "login": 1, "delivery": 2, "tracking": 2}
WORDS = np.array([*TEAMS, "please", "yesterday", "unfortunately", "order", "account", "thanks"])


def export_model():
    node = helper.make_node(
        "LabelEncoder", ["words"], ["team"], domain="ai.onnx.ml", keys_strings=[*TEAMS], values_int64s=[*TEAMS.values()]
    )
    inputs = [helper.make_tensor_value_info("words", TensorProto.STRING, [None])]
    outputs = [helper.make_tensor_value_info("team", TensorProto.INT64, [None])]
    graph = helper.make_graph([node], "router", inputs, outputs)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


model = ort.InferenceSession(export_model(), providers=["CPUExecutionProvider"])
routed = np.zeros(3, dtype=int)
for ticket in range(15_000):
    text = " ".join(rng.choice(WORDS, 600))
    (votes,) = model.run(None, {"words": text.split()})
    routed[np.bincount(votes[votes >= 0]).argmax()] += 1
    if ticket % 500 == 0:
        print(f"ticket {ticket}: {routed}")
