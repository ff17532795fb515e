"""A head: a network that the label owner fits locally on one kind of input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from vfl.errors import TrainingError
from vfl.learning.networks import load_weights, weighted_loss, weights_of
from vfl.learning.optimiser import Optimiser
from vfl.maths.hamming import to_bits

Source = Literal["activations", "signatures"]

_CHUNK_ROWS = 4096


class Head(nn.Module):
    """Standardises float32 activations [n, width] or packed signatures, then applies a network."""

    centre: Tensor
    gain: Tensor

    def __init__(self, source: Source, width: int, network: nn.Module) -> None:
        super().__init__()
        self.source = source
        self.width = width
        self.network = network
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def adapt(self, sample: np.ndarray) -> None:
        columns = self._columns(sample)
        self.centre = columns.mean(dim=0)
        self.gain = torch.ones(self.width) / columns.var(dim=0, correction=0).mean().sqrt().clamp(
            min=1e-6
        )

    def forward(self, rows: np.ndarray) -> Tensor:
        return self.network((self._columns(rows) - self.centre) * self.gain).float()

    @torch.no_grad()
    def outputs(self, rows: np.ndarray) -> Tensor:
        starts = range(0, max(len(rows), 1), _CHUNK_ROWS)
        return torch.cat([self(rows[start : start + _CHUNK_ROWS]) for start in starts])

    def _columns(self, rows: np.ndarray) -> Tensor:
        columns = to_bits(rows, self.width) if self.source == "signatures" else rows
        return torch.from_numpy(np.require(columns, np.float32, "W"))


@dataclass(frozen=True)
class Plan:
    steps: int
    batch_size: int

    @classmethod
    def for_rows(cls, rows: int) -> Self:
        batch_size = min(rows, 1024 if rows > 50_000 else 256)
        return cls(min(max(20 * rows // batch_size, 300), 8000), batch_size)


def fit_head(
    head: Head,
    training: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray | None,
    validation: tuple[np.ndarray, np.ndarray],
    seed: int,
    progress: Callable[[float], None],
) -> list[float]:
    """Train, keep the weights with the least validation loss, and return that loss by epoch."""
    rows, labels = training
    random = np.random.default_rng(seed)
    plan = Plan.for_rows(len(rows))
    head.adapt(rows[random.permutation(len(rows))[:20_000]])
    optimiser = Optimiser(head, 0.01, plan.steps)
    curve: list[float] = []
    best = None
    batches = np.array_split(random.permutation(len(rows)), math.ceil(len(rows) / plan.batch_size))
    for step in range(plan.steps):
        batch = batches[step % len(batches)]
        weight = None if weights is None else torch.from_numpy(weights[batch])
        weighted_loss(head(rows[batch]), torch.from_numpy(labels[batch]), weight).backward()
        optimiser.step()
        if (step + 1) % len(batches) == 0 or step + 1 == plan.steps:
            batches = np.array_split(random.permutation(len(rows)), len(batches))
            head.eval()
            loss = weighted_loss(
                head.outputs(validation[0]), torch.tensor(validation[1]), None
            ).item()
            head.train()
            if not math.isfinite(loss):
                raise TrainingError("the head's loss is not finite")
            if not curve or loss < min(curve):
                best = weights_of(head)
            curve.append(loss)
            progress((step + 1) / plan.steps)
    load_weights(head, best or {})
    head.eval()
    return curve
