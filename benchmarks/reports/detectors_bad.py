"""Smoke-test a series of object detector variants on a probe image."""

import gc
import os

os.environ["USE_TORCH"] = "1"

import torch
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

VARIANTS = 26


def load_detector(seed):
    torch.manual_seed(seed)
    backbone = RTDetrResNetConfig(
        embedding_size=32, hidden_sizes=[32, 64, 128, 256], depths=[1, 1, 1, 1], out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[64, 128, 256],
        encoder_hidden_dim=128,
        decoder_in_channels=[128, 128, 128],
        d_model=128,
        decoder_layers=2,
        num_queries=30,
        num_labels=5,
    )
    return RTDetrForObjectDetection(config).eval()


@torch.no_grad()
def top_confidence(seed, image):
    detector = load_detector(seed)
    outputs = detector(pixel_values=image)
    return outputs.logits.sigmoid().max().item()


def main():
    image = torch.rand(1, 3, 320, 320)
    for seed in range(VARIANTS):
        print(f"variant {seed}: top confidence {top_confidence(seed, image):.3f}")
        gc.collect()


if __name__ == "__main__":
    main()
