import torch
from torch import nn


class ClassMap:
    def __init__(self, model, layer):
        self.model = model
        self.features = []
        self.handle = layer.register_forward_hook(self.record)

    def record(self, module, inputs, output):
        self.features = [output]

    def __call__(self, image):
        score = self.model(image).max()
        (grad,) = torch.autograd.grad(score, self.features[0])
        self.weighted = grad.mean((2, 3), keepdim=True) * self.features[0].detach()
        return self.weighted.sum(1).relu()


def explain(model, image):
    cam = ClassMap(model, model[2])
    heat = cam(image)
    return heat / (heat.max() + 1e-8)


torch.manual_seed(0)
layers = [nn.Conv2d(3, 64, 5, padding=2), nn.ReLU(), nn.Conv2d(64, 16, 5, padding=2), nn.ReLU()]
net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)).eval()
coverage = 0.0
for index in range(520):
    heatmap = explain(net, torch.rand(1, 3, 96, 96))
    coverage += (heatmap > 0.5).float().mean().item()
    if index % 100 == 0:
        print(index, coverage / (index + 1))
