"""Distil a convolutional shape classifier into a narrower student, with attention transfer."""

from collections import OrderedDict
from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Config:
    image_size: int = 20
    batch_size: int = 24
    teacher_width: int = 24
    student_width: int = 8
    teacher_steps: int = 60
    steps: int = 240
    lr: float = 4e-3
    temperature: float = 3.0
    soft_weight: float = 0.6
    attention_weight: float = 20.0
    stages: tuple = ("stage2", "stage3")
    report_every: int = 40


def draw_shapes(count, size):
    axis = torch.linspace(-1, 1, size)
    centre = 0.6 * torch.rand(count, 2, 1, 1) - 0.3
    radius = 0.35 + 0.25 * torch.rand(count, 1, 1)
    dx = (axis[None, None, :] - centre[:, 0]).abs().expand(-1, size, -1)
    dy = (axis[None, :, None] - centre[:, 1]).abs().expand(-1, -1, size)
    distance = torch.hypot(dx, dy)
    disc = distance < radius
    square = torch.maximum(dx, dy) < radius
    ring = disc & (distance > 0.6 * radius)
    cross = square & (torch.minimum(dx, dy) < 0.12)
    labels = torch.randint(4, (count,))
    images = torch.stack([disc, square, ring, cross], 1)[torch.arange(count), labels].float()
    return (images + 0.3 * torch.randn_like(images)).unsqueeze(1), labels


def conv_block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def make_network(width):
    return nn.Sequential(
        OrderedDict(
            stage1=conv_block(1, width, 1),
            stage2=conv_block(width, width, 2),
            stage3=conv_block(width, 2 * width, 2),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            classifier=nn.Linear(2 * width, 4),
        )
    )


def attention_map(features):
    return F.normalize(features.pow(2).mean(1).flatten(1))


@torch.no_grad()
def accuracy(model, images, labels):
    was_training = model.training
    model.eval()
    hits = 0
    for x, y in zip(images.split(24), labels.split(24)):
        hits += (model(x).argmax(1) == y).sum().item()
    model.train(was_training)
    return hits / len(labels)


class Distiller:
    def __init__(self, teacher, student, cfg):
        self.teacher = teacher.eval().requires_grad_(False)
        self.student = student
        self.cfg = cfg
        self.optimizer = torch.optim.Adam(student.parameters(), lr=cfg.lr)

    def teacher_targets(self, images):
        features = {}
        for name in self.cfg.stages:

            def record(module, inputs, output, name=name):
                if name not in features:
                    features[name] = output

            self.teacher.get_submodule(name).register_forward_hook(record)
        with torch.no_grad():
            logits = self.teacher(images)
        return logits, [attention_map(features[name]) for name in self.cfg.stages]

    def student_outputs(self, x):
        maps = []
        for name, layer in self.student.named_children():
            x = layer(x)
            if name in self.cfg.stages:
                maps.append(attention_map(x))
        return x, maps

    def step(self, images, labels):
        cfg, t = self.cfg, self.cfg.temperature
        target_logits, target_maps = self.teacher_targets(images)
        logits, maps = self.student_outputs(images)
        soft = F.kl_div(F.log_softmax(logits / t, 1), F.softmax(target_logits / t, 1), reduction="batchmean")
        hard = F.cross_entropy(logits, labels)
        transfer = sum(F.mse_loss(a, b) for a, b in zip(maps, target_maps))
        loss = cfg.soft_weight * t * t * soft + (1 - cfg.soft_weight) * hard + cfg.attention_weight * transfer
        self.optimizer.zero_grad(set_to_none=True)
        loss.backward()
        self.optimizer.step()
        return {"soft": soft.item(), "hard": hard.item(), "transfer": transfer.item()}


def pretrain_teacher(cfg):
    teacher = make_network(cfg.teacher_width)
    optimizer = torch.optim.Adam(teacher.parameters(), lr=2 * cfg.lr)
    for _ in range(cfg.teacher_steps):
        images, labels = draw_shapes(cfg.batch_size, cfg.image_size)
        F.cross_entropy(teacher(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return teacher


def main(cfg):
    torch.manual_seed(1)
    holdout = draw_shapes(240, cfg.image_size)
    teacher = pretrain_teacher(cfg)
    print(f"teacher accuracy {accuracy(teacher, *holdout):.3f}")
    distiller = Distiller(teacher, make_network(cfg.student_width), cfg)
    for step in range(1, cfg.steps + 1):
        losses = distiller.step(*draw_shapes(cfg.batch_size, cfg.image_size))
        if step % cfg.report_every == 0:
            parts = "  ".join(f"{key} {value:.4f}" for key, value in losses.items())
            print(f"[{step:4d}] {parts}  accuracy {accuracy(distiller.student, *holdout):.3f}")


if __name__ == "__main__":
    main(Config())
