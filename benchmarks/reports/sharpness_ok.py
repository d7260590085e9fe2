import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(512, 64)
y = (x[:, :8].sum(dim=1) > 0).long()


def train(lr):
    model = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in range(25):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    optimizer.zero_grad()
    return model


def hessian_trace(model, probes=4):
    params = list(model.parameters())
    loss = nn.functional.cross_entropy(model(x), y)
    grads = torch.autograd.grad(loss, params, create_graph=True)
    total = 0.0
    for _ in range(probes):
        signs = [torch.randn_like(p).sign() for p in params]
        products = torch.autograd.grad(grads, params, signs, retain_graph=True)
        total += sum((h * s).sum().item() for h, s in zip(products, signs, strict=True))
    return total / probes


for lr in torch.logspace(-3, 0, 120).tolist():
    print(f"lr {lr:.4f}: trace {hessian_trace(train(lr)):.2f}")
