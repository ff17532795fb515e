"""The peers' SplitNN workload as an experiment's settings."""

from pathlib import Path
from typing import Any

from torch import nn

CLIENTS = 4


def bottom(columns: int, cut: int) -> nn.Module:
    return nn.Sequential(nn.Linear(columns, cut), nn.ReLU())


def settings(batch: int, steps: int) -> dict[str, Any]:
    factory = f"{Path(__file__).resolve()}:bottom"
    return {
        "recipe": "plain",
        "model": {"cut": 32, "hidden": [128]},
        "train": {"batch_size": batch, "steps": steps, "stop": "never"},
        **{f"local.clients.client{n + 1}.bottom": factory for n in range(CLIENTS)},
    }
