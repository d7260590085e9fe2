"""Tests that keep the buffers of NumPy and PyTorch."""

import numpy as np
import torch

VIEWS, TENSORS, LOSSES = [], {}, []


def test_view():
    VIEWS.append(np.ones(30 * 2**20, np.uint8)[:10])  # line: view


def test_tensor():
    tensor = torch.ones(5 * 2**20)
    TENSORS[id(tensor)] = tensor  # line: tensor


def test_graph():
    weight = torch.ones(1, requires_grad=True)
    loss = (torch.ones(10 * 2**18) * weight).sum()
    LOSSES.append(loss)  # line: graph


def test_training():
    model = torch.nn.Linear(1000, 1000)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(64, 1000)).sum().backward()
    optimizer.step()
