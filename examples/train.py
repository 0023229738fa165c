"""Trains a small model that tags bags of images, with tiletune's operators and with PyTorch's.

Each image is pooled, the images of a bag are summed, and the bag's labels are ranked above the
other classes. With no GPU, run it with TILETUNE_DEVICE=emulator.
"""

import argparse
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

import tiletune

IMAGES, BAGS, CLASSES, CHANNELS = 32, 8, 6, 4
DEVICE = "cuda" if tiletune.settings()["device"] == "cuda" else "cpu"
PYTORCH = SimpleNamespace(
    fractional_max_pool2d=F.fractional_max_pool2d,
    scatter_add=torch.scatter_add,
    multilabel_margin_loss=F.multilabel_margin_loss,
)


def train(ops: Any, steps: int, autocast: bool) -> list[float]:
    torch.manual_seed(0)
    images = torch.randn(IMAGES, 1, 12, 12, device=DEVICE)
    bag_of_image = torch.randint(BAGS, (IMAGES, 1), device=DEVICE)
    labels = torch.rand(BAGS, CLASSES, device=DEVICE).argsort()
    labels[:, 2:] = -1

    convolution = torch.nn.Conv2d(1, CHANNELS, 3, device=DEVICE)
    classifier = torch.nn.Linear(CHANNELS * 6 * 6, CLASSES, device=DEVICE)
    optimizer = torch.optim.SGD([*convolution.parameters(), *classifier.parameters()], lr=0.005)

    losses = []
    for _ in range(steps):
        with torch.autocast(DEVICE, enabled=autocast):
            features = convolution(images)
            # PyTorch would draw these in another type on the CPU than on a GPU.
            samples = torch.rand(IMAGES, CHANNELS, 2, device=DEVICE).to(features.dtype)
            pooled = ops.fractional_max_pool2d(features, 2, 6, _random_samples=samples).flatten(1)
            empty = pooled.new_zeros(BAGS, pooled.shape[1])
            bags = ops.scatter_add(empty, 0, bag_of_image.expand_as(pooled), pooled)
            loss = ops.multilabel_margin_loss(classifier(bags), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    runs = [
        train(ops, steps, autocast) for autocast in (False, True) for ops in (tiletune, PYTORCH)
    ]
    print("step  tiletune   PyTorch  tiletune   PyTorch  (the last two under autocast)")
    for step, losses in enumerate(zip(*runs, strict=True)):
        print(f"{step:4}", *(f"{loss:9.4f}" for loss in losses))
