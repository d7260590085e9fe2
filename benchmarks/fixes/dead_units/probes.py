from functools import partial

from torch import nn


class ActivationProbe:
    """Reports how often the ReLUs of a model output zero."""

    def __init__(self, model):
        self.outputs = {}
        for name, module in model.named_modules():
            if isinstance(module, nn.ReLU):
                module.register_forward_hook(partial(self._record, name))

    def _record(self, name, module, inputs, output):
        if not module.training:
            self.outputs[name] = output.detach().clone()

    def inactive_fraction(self):
        fractions = [(out == 0).float().mean().item() for out in self.outputs.values()]
        return sum(fractions) / len(fractions)
