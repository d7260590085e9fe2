import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)
CLASSES, DIM, BATCH, STEPS = 10, 64, 384, 300


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(DIM, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        self.head = nn.Linear(512, CLASSES)
        self.register_buffer("centers", torch.zeros(CLASSES, 512))

    def forward(self, x):
        return self.head(self.body(x))

    def update_centers(self, x, y, momentum=0.95):
        feats = F.normalize(self.body(x), dim=1)
        onehot = F.one_hot(y, CLASSES).float()
        means = onehot.T @ feats / onehot.sum(0).clamp(min=1)[:, None]
        self.centers = momentum * self.centers + (1 - momentum) * means

    @torch.no_grad()
    def nearest_center(self, x):
        return (F.normalize(self.body(x), dim=1) @ self.centers.T).argmax(1)


prototypes = torch.randn(CLASSES, DIM)


def sample(n):
    y = torch.randint(CLASSES, (n,))
    return prototypes[y] + 2.5 * torch.randn(n, DIM), y


net = Net()
opt = torch.optim.AdamW(net.parameters(), lr=1e-3)
x_val, y_val = sample(1000)

for step in range(1, STEPS + 1):
    x, y = sample(BATCH)
    loss = F.cross_entropy(net(x + 0.3 * torch.randn_like(x)), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    net.update_centers(x[:160], y[:160])
    if step % 20 == 0:
        acc = (net.nearest_center(x_val) == y_val).float().mean().item()
        print(f"step {step:4d}  loss {loss.item():.4f}  centre acc {acc:.3f}")

torch.save(net.state_dict(), "embedder.pt")
