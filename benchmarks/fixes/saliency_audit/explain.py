import torch


class GradCam:
    def __init__(self, model, layer):
        self.model = model
        self.features = None
        self.heat = None
        layer.register_forward_hook(self._on_forward)

    def _on_forward(self, module, inputs, output):
        self.features = output

    def __call__(self, images, labels):
        score = self.model(images).gather(1, labels[:, None]).sum()
        (grads,) = torch.autograd.grad(score, self.features)
        self.heat = grads.mean((2, 3), keepdim=True) * self.features.detach()
        return self.heat.sum(1).relu()
