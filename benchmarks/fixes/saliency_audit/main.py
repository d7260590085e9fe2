import torch
from explain import GradCam
from torch import nn


def make_batch(n):
    labels = torch.randint(0, 2, (n,))
    images = torch.randn(n, 3, 48, 48) * 0.5
    for image, label in zip(images, labels):
        image[int(label), 16:32, 16:32] += 1.0
    return images, labels


def main():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 24, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(24, 2),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(80):
        images, labels = make_batch(16)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    model.eval()
    shares = []
    for index in range(150):
        images, labels = make_batch(8)
        heat = GradCam(model, model[3])(images, labels)
        shares.append(float(heat[:, 16:32, 16:32].sum() / (heat.sum() + 1e-12)))
        if index % 10 == 0:
            print(f"batch {index}: {shares[-1]:.3f} of the heat is on the object")
    print(f"mean share {sum(shares) / len(shares):.3f}")


if __name__ == "__main__":
    main()
