"""Print what the probe says of real models and optimizers, each beside what really happens."""

import json
import sys
import warnings

import torch
import transformers
from torch import nn

from leakrepro.probe.frameworks import torch_forward, torch_graph, torch_training
from leakrepro.probe.frameworks.torch_tensors import TENSORS
from leakrepro.probe.interpreter.stacks import own_stack
from leakrepro.probe.peak.inventory import take_inventory
from leakrepro.probe.peak.place import place_of

warnings.simplefilter("ignore")
transformers.logging.set_verbosity_error()
torch.manual_seed(0)


def state_of(kind, **options):
    net = nn.Sequential(nn.Linear(256, 128, bias=False), nn.Linear(128, 512, bias=False))
    optimizer = kind(net.parameters(), lr=0.1, **options)
    said = torch_training.training_of(list(net.modules()), [optimizer], on_gpu=False).get("state")
    net(torch.ones(256)).sum().backward()
    optimizer.step()
    made = [value for state in optimizer.state.values() for value in state.values() if torch.is_tensor(value)]
    return said, sum(tensor.nbytes for tensor in made)


def states():
    kinds = [kind for kind in vars(torch.optim).values() if isinstance(kind, type)]
    found = {
        kind.__name__: state_of(kind) for kind in kinds if kind.__name__ not in ("Optimizer", "LBFGS", "SparseAdam")
    }
    found["amsgrad"] = state_of(torch.optim.AdamW, amsgrad=True)
    found["momentum"] = state_of(torch.optim.SGD, momentum=0.9)
    found["centered"] = state_of(torch.optim.RMSprop, momentum=0.9, centered=True)
    found["of transformers"] = state_of(transformers.optimization.Adafactor, relative_step=False, beta1=0.9)
    return found


def graph_of(result):
    return list(TENSORS.nodes_behind(result.grad_fn, set(), 10_000))


def saved_bytes(result):
    return torch_graph.Precision(graph_of(result)).before(sys.maxsize)[0]


def forecast(net, inputs, stop_after):
    """The activations of the whole pass as they are foreseen in its middle, and as they turn out."""
    said = []

    def look(module, arguments, result):
        stack = own_stack()
        found = take_inventory(stack, bool)
        share = torch_forward.progress_of(found.model, stack, found.nodes, found.has_whole_graph)["share"]
        said.append(share and saved_bytes(result[0] if type(result) is tuple else result) / share)

    spent = net(inputs)[0].sum()  # An earlier step's graph is still in a variable.
    spent.backward()
    net.get_submodule(stop_after).register_forward_hook(look)
    whole = saved_bytes(net(inputs)[0])
    return said[0], whole


def forecasts():
    sizes = {"hidden_size": 32, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 128}
    ids = torch.randint(100, (4, 32))
    resnet = transformers.ResNetConfig(embedding_size=16, depths=[2, 2, 3, 2], hidden_sizes=[32, 64, 128, 256])
    return {
        "llama": forecast(transformers.LlamaModel(transformers.LlamaConfig(vocab_size=100, **sizes)), ids, "layers.1"),
        "bert": forecast(
            transformers.BertModel(transformers.BertConfig(vocab_size=100, **sizes)), ids, "encoder.layer.1"
        ),
        "resnet": forecast(
            transformers.ResNetForImageClassification(resnet), torch.randn(2, 3, 64, 64), "resnet.encoder.stages.0"
        ),
    }


def sparse_tables():
    table, head, ids = nn.Embedding(1000, 8), nn.Linear(8, 1000), torch.tensor([1, 2])
    found = {"untied": head(table(ids)), "functional": table(ids) @ table.weight.T}
    head.weight = table.weight
    found["tied"] = head(table(ids))
    return {name: sum(torch_graph.sparse_tables(graph_of(result)).values()) for name, result in found.items()}


def under_autocast(net, inputs):
    saved, halved, casts = torch_graph.Precision(graph_of(net(inputs))).before(sys.maxsize)
    with torch.autocast("cpu", torch.bfloat16):
        return saved - halved + casts, saved_bytes(net(inputs))


def autocast():
    tokens, image = torch.randn(8, 64, 64), torch.randn(4, 3, 32, 32)
    convolutions = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.GELU())
    return {
        "plain attention": under_autocast(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), tokens),
        "fused attention": under_autocast(nn.TransformerEncoderLayer(64, 4, 256, 0, batch_first=True), tokens),
        "convolutions": under_autocast(convolutions, image),
    }


def phases():
    found, net = [], nn.Linear(2, 2).eval()
    net.register_forward_hook(lambda *_: found.append(place_of(own_stack()).phase))
    for _ in range(1):
        net(torch.ones(2))
    net.train()
    net.eval()
    for _ in range(1):
        loss = net(torch.ones(2)).sum()
        loss.backward()
    for _ in range(1):
        net(torch.ones(2))
    return found


print(json.dumps({work.__name__: work() for work in (states, forecasts, sparse_tables, autocast, phases)}))
