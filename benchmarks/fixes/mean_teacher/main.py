import torch
import torch.nn.functional as F
from torch import nn


class Projector(nn.Module):
    def __init__(self, width, prototypes):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh())
        self.norm_decay = 0.95
        self.register_buffer("energy", torch.ones(width))
        self.head = nn.Linear(width, prototypes)

    def forward(self, x):
        h = self.body(x)
        scaled = h / (self.energy.detach() + 1e-3).sqrt()
        if self.training:
            self.energy = self.norm_decay * self.energy + (1 - self.norm_decay) * h.pow(2).mean(0)
        return self.head(scaled)


def run(steps=450, seed=0):
    torch.manual_seed(seed)
    centres = torch.randn(10, 64) * 0.4
    student, teacher = Projector(256, 10), Projector(256, 10)
    teacher.load_state_dict(student.state_dict())
    teacher.eval().requires_grad_(False)
    opt = torch.optim.SGD(student.parameters(), lr=0.02, momentum=0.9)

    for step in range(1, steps + 1):
        y = torch.randint(0, 10, (384,))
        x = centres[y] + torch.randn(384, 64)
        logits = student(x + 0.2 * torch.randn_like(x))
        target = teacher(x).softmax(-1)
        loss = F.cross_entropy(logits[:32], y[:32]) + F.mse_loss(logits.softmax(-1), target)
        opt.zero_grad()
        loss.backward()
        opt.step()
        with torch.no_grad():
            for mine, theirs in zip(teacher.state_dict().values(), student.state_dict().values()):
                mine.lerp_(theirs, 0.02)
        if step % 50 == 0:
            accuracy = (target.argmax(-1) == y).float().mean()
            print(f"[{step}] loss={loss.item():.4f} teacher_acc={accuracy:.3f}")


if __name__ == "__main__":
    run()
