"""A network that the label owner fits locally, on activations or on signatures.

No setting is asked of the user, so the fit adapts. Its length follows the number of rows, rows are
drawn more often while the network gets them wrong, weight decay follows how noisy the labels prove
to be, and the result is the running average of the weights that did best on validation rows.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from vfl.errors import TrainingError
from vfl.maths.arrays import fixed_sample
from vfl.maths.hamming import to_bits
from vfl.models.calibration import held_out_loss
from vfl.models.defaults import LARGE_ROWS, Effort
from vfl.models.devices import CPU, device_of
from vfl.models.networks import backward_from, load_weights, weighted_loss, weights_of
from vfl.models.optimiser import RateSchedule, one_cycle
from vfl.models.sine import Sine
from vfl.models.soap import Soap

InputKind = Literal["activations", "signatures"]
Length = Effort | Literal["brief"]  # `brief` is one short fit, for a head that every job pays for

_INPUT_DEVIATION = 1.5
# Sines are periodic, so the length of a row matters: if it is too long they learn only noise.
_SINE_ROW_LENGTH = {"activations": 8, "signatures": 5}
_DECAY = 0.4  # weight decay between two checks, if the inputs explain nothing
_MAX_DECAY = 2.0
_UNIFORM_SHARE = 0.5
_AVERAGED_SHARE = 0.05  # The average looks back over about this share of the steps so far.
_CHECKS = 16
_PATIENCE = 5
# Steps, over the cube root of the rows. Signature heads converge in fewer steps.
_STEPS_FACTOR = {"activations": 36, "signatures": 22}
# Sines are for large tables. They take few large steps, which threads share better than small ones.
_SINE_STEPS_FACTOR = {"activations": 8.4, "signatures": 6}
_SINE_BATCH, _LEAST_SINE_STEPS = 2048, 480
_LENGTH_FACTOR: dict[Length, float] = {"brief": 0.25, "quick": 1, "thorough": 3}
_LARGE_SIGNATURE_FACTOR = 0.45  # on large tables this head takes most of a job's time
_CHUNK_ROWS = 1024
_SAMPLE_ROWS = 20_000
# There bfloat16 is twice as fast as float32. On other processors that have it, this is unmeasured.
_HAS_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)


@dataclass(frozen=True)
class OptimiserSettings:
    learning_rate: float
    longest_rotation: int  # SOAP rotates matrix sides up to this length; 0 is plain AdamW
    schedule: RateSchedule = one_cycle

    def optimiser(self, module: nn.Module, steps: int) -> Soap:
        halved = _HAS_BFLOAT16 and device_of(module) == CPU
        precision = torch.bfloat16 if halved else torch.float32
        rate, rotation = self.learning_rate, self.longest_rotation
        return Soap(module, rate, steps, rotation, precision, self.schedule)


# SOAP learns low-variance directions of the input as fast as the others, which helps on many rows
# and may overfit on few. Rotating a side longer than 512 costs more time than it saves.
SOAP = OptimiserSettings(0.015, longest_rotation=512)
# Staying at the peak rate for a while suits a fit that is short.
SINE_SOAP = OptimiserSettings(0.028, 512, partial(one_cycle, rise=0.03, fall=0.57))
ADAMW = OptimiserSettings(0.004, longest_rotation=0)


@dataclass(frozen=True)
class Examples:
    rows: np.ndarray  # float32 activations [n, width] or uint64 signatures [n, words]
    labels: np.ndarray  # int64 classes or float32 standardised values [n]
    weights: np.ndarray  # float32 [n], of mean 1

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights / (weights.mean() or 1)
        return cls(rows, labels, weights.astype(np.float32))

    def take(self, chosen: np.ndarray) -> Self:
        return self.of(self.rows[chosen], self.labels[chosen], self.weights[chosen])

    def sample(self, size: int) -> Self:
        count = len(self.labels)
        return self if count <= size else self.take(fixed_sample(np.arange(count), size))


def as_columns(rows: np.ndarray, width: int) -> np.ndarray:
    """Activations as they are, or signatures as `width` zeros and ones: float32 [n, width]."""
    return np.require(to_bits(rows, width) if rows.dtype == np.uint64 else rows, np.float32, "W")


class Head(nn.Module):
    """Centres and scales its `width` inputs, then applies a network."""

    shift: Tensor
    gain: Tensor

    def __init__(self, source: InputKind, width: int, network: nn.Module) -> None:
        super().__init__()
        self.source = source
        self.width = width
        self.network = network
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("gain", torch.ones(1))

    @property
    def has_sines(self) -> bool:
        return any(isinstance(layer, Sine) for layer in self.network.children())

    def standardise(self, sample: np.ndarray) -> None:
        """Columns share one gain: scaling up the weak ones would scale up their rounding noise."""
        columns = as_columns(sample, self.width)
        deviation = math.sqrt(columns.var(axis=0, dtype=np.float64).mean())
        wanted = _INPUT_DEVIATION
        if self.has_sines:
            wanted = min(wanted, _SINE_ROW_LENGTH[self.source] / math.sqrt(self.width))
        self.gain.fill_(wanted / deviation if deviation > 1e-12 else 1)
        self.shift.copy_(-self.gain * torch.from_numpy(columns.mean(axis=0, dtype=np.float64)))

    def forward(self, rows: np.ndarray) -> Tensor:
        """The outputs are on the processor, whichever device the head is on."""
        columns = torch.from_numpy(as_columns(rows, self.width)).to(self.shift.device)
        return self.network(torch.add(self.shift, columns, alpha=self.gain.item())).cpu()

    def training_outputs(self, rows: np.ndarray) -> Tensor:
        """`forward`, in lower precision where that is faster."""
        with torch.autocast("cpu", torch.bfloat16, enabled=_HAS_BFLOAT16):
            return self(rows).float()

    @torch.no_grad()
    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """Logits or values [n, outputs] for any number of rows."""
        starts = range(0, max(len(rows), 1), _CHUNK_ROWS)
        return torch.cat([self(rows[start : start + _CHUNK_ROWS]) for start in starts]).numpy()


def fit_head(
    head: Head,
    training: Examples,
    validation: Examples,
    settings: OptimiserSettings,
    seed: int,
    progress: Callable[[float], None],
    effort: Length = "quick",
    device: torch.device = CPU,
    sine_steps: float = 1,
) -> list[float]:
    """Train the head in place, and return its validation loss at evenly spaced checks.

    It is on the `device` only while it trains. `sine_steps` multiplies a sine network's steps.
    """
    random = np.random.default_rng(seed)
    count = len(training.rows)
    head.standardise(training.rows[random.choice(count, min(count, _SAMPLE_ROWS), replace=False)])
    steps_per_check, batch_size = _plan(count, head, effort, sine_steps)
    head.to(device)
    trainer = _Trainer(head, training, settings, batch_size, steps_per_check * _CHECKS, random)
    constant = constant_loss(training)
    curve: list[float] = []
    best, decay, decay_factor, overfits = weights_of(head), 0.0, 1, 0
    for check in range(_CHECKS):
        training_loss = trainer.run(steps_per_check, decay)
        loss = _loss(trainer.average, validation)
        curve.append(loss)
        if loss == min(curve):
            best, overfits = weights_of(trainer.average), 0
        elif training_loss < min(curve):  # overfitting, not a plateau
            decay_factor, overfits = 3 * decay_factor, overfits + 1
        if overfits == _PATIENCE:
            break
        unexplained = min(*curve, constant) / constant
        decay = min(_DECAY * decay_factor * unexplained**2, _MAX_DECAY)
        progress((check + 1) / _CHECKS)
    load_weights(head.cpu().eval(), best)
    progress(1)
    return curve


def _plan(rows: int, head: Head, effort: Length, sine_steps: float) -> tuple[int, int]:
    """Steps between checks, and the batch size: dozens of epochs on 500 rows, one on 7 million."""
    if head.has_sines:
        steps = max(_SINE_STEPS_FACTOR[head.source] * math.cbrt(rows), _LEAST_SINE_STEPS)
        steps, batch_size = steps * sine_steps, _SINE_BATCH
    else:
        steps = _STEPS_FACTOR[head.source] * math.cbrt(rows)
        batch_size = min(32 * math.ceil(2.5 * math.sqrt(rows) / 32), 1024)
        if (head.source, effort) == ("signatures", "quick") and rows > LARGE_ROWS:
            steps *= _LARGE_SIGNATURE_FACTOR
    return math.ceil(steps * _LENGTH_FACTOR[effort] / _CHECKS), min(batch_size, rows)


def constant_loss(examples: Examples) -> float:
    """The loss of the best prediction that ignores the inputs, kept above zero."""
    labels, weights = examples.labels, examples.weights
    if labels.dtype == np.int64:
        shares = np.bincount(labels, weights) / weights.sum(dtype=np.float64)
        loss = -shares @ np.log(shares, where=shares > 0, out=np.zeros_like(shares))
    else:
        loss = np.cov(labels, aweights=weights, bias=True)
    return max(float(loss), 1e-12)


def _loss(head: Head, examples: Examples) -> float:
    loss = held_out_loss(head.outputs(examples.rows), examples.labels, examples.weights)
    if not math.isfinite(loss):
        raise TrainingError("the head's loss is not finite")
    return loss


class _Trainer:
    """Takes a head through its steps, and keeps a running `average` of its weights."""

    def __init__(
        self,
        head: Head,
        examples: Examples,
        settings: OptimiserSettings,
        batch_size: int,
        steps: int,
        random: np.random.Generator,
    ) -> None:
        self.average = copy.deepcopy(head).eval()
        self._head = head.train()
        self._examples = examples
        self._learning_rate = settings.learning_rate
        self._optimiser = settings.optimiser(head, steps)
        self._errors = np.ones(len(examples.rows), np.float32)
        self._batches = _batches(self._errors, batch_size, random)
        self._taken = 0
        self._averaged, self._live = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, head)
        )

    def run(self, steps: int, decay: float) -> float:
        """Take steps that share this much weight decay, and return their mean training loss."""
        total = 0.0
        for _ in range(steps):
            total += self._backward(*next(self._batches))
            self._optimiser.step(weight_decay=decay / steps / self._learning_rate)
            self._taken += 1
            pull = min(1 / (_AVERAGED_SHARE * self._taken), 1)
            for averaged, live in zip(self._averaged, self._live, strict=True):
                averaged.lerp_(live, pull)
        return total / steps

    def _backward(self, batch: np.ndarray, corrections: np.ndarray) -> float:
        output = self._head.training_outputs(self._examples.rows.take(batch, axis=0))
        labels = torch.from_numpy(self._examples.labels[batch])
        weights = torch.from_numpy(self._examples.weights[batch] * corrections)
        loss, gradient = weighted_loss(output, labels, weights)
        backward_from(output, gradient)
        sizes = np.sqrt(np.einsum("nk,nk->n", *[gradient.numpy()] * 2))  # torch's norm is slower
        self._errors[batch] = sizes * len(batch) / corrections
        return loss


def _batches(
    errors: np.ndarray, size: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless batches of row numbers, each with the weights that keep its gradient unbiased.

    An epoch draws part of its rows uniformly, and the rest in proportion to `errors` [n] as the
    caller has left them: the size of each row's gradient when it was last seen.
    """
    while True:
        if not np.isfinite(errors).all():
            raise TrainingError("the head's loss is not finite")
        shares = errors + np.float32(1e-12)
        visits = _UNIFORM_SHARE + (1 - _UNIFORM_SHARE) * shares / shares.mean()
        ends = (np.cumsum(visits, dtype=np.float64) + random.random()).astype(np.int64)
        order = np.repeat(np.arange(len(errors)), np.diff(ends, prepend=0))
        random.shuffle(order)
        for start in range(0, len(order) - size + 1, size):
            batch = order[start : start + size]
            yield batch, 1 / visits[batch]
