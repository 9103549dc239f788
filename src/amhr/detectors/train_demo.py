"""Remake the shipped demo detector: `python -m amhr.detectors.train_demo`."""

import torch
from rich.progress import track
from torchvision.models.detection.ssd import SSD

from amhr.atomic import write_atomically
from amhr.data import scenes
from amhr.detectors.demo import DEMO_WEIGHTS, demo_ssd
from amhr.detectors.weights import encode_weights

BATCH = 16


def train_demo(steps: int = 1500) -> SSD:
    """Train from random weights. Every step draws new scenes, and none of them is in the demo's dataset."""
    torch.manual_seed(0)
    model = demo_ssd().train()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=3e-3, total_steps=steps, pct_start=0.1)
    for step in track(range(steps), "Training"):
        batch = [scenes.scene(scenes.DEMO_SCENES + step * BATCH + offset) for offset in range(BATCH)]
        targets = [
            {"boxes": torch.from_numpy(sample.objects.xyxy), "labels": torch.from_numpy(sample.objects.labels)}
            for sample in batch
        ]
        losses = model([sample.image() for sample in batch], targets)
        optimiser.zero_grad()
        (losses["bbox_regression"] + losses["classification"]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


if __name__ == "__main__":
    write_atomically(DEMO_WEIGHTS, encode_weights(train_demo().half().state_dict()))
