"""Which heads are fitted on one kind of input: networks, boosted trees and a linear model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from vfl.models.boosting import fit_trees, head_settings, trees_pay
from vfl.models.defaults import LARGE_ROWS, Effort
from vfl.models.heads import (
    ADAMW,
    SINE_SOAP,
    SOAP,
    Examples,
    Head,
    InputKind,
    Length,
    OptimiserSettings,
    as_columns,
    constant_loss,
    fit_head,
)
from vfl.models.linear import fit_linear
from vfl.models.networks import Linear, ModelKind
from vfl.models.predictor import HeadShape, TopFactory, TreeHead
from vfl.models.trees import Trees

Progress = Callable[[float], None]

_MEDIUM_ROWS = 50_000  # up to here small trees are quick, and a long fit of a network adds little
_FEW_ROWS = 10_000  # up to here plain AdamW often overfits less than SOAP
_MAX_DENSE_CELLS = 50_000_000  # trees and the linear head copy their rows as float32
_LATE_GAIN = 0.03  # of the loss, in the last quarter of a fit that is still improving
_CLEAR_GAIN = 0.05  # of the loss before it
_LARGE_GAIN = 0.01  # of the loss of a constant guess


class Fitted(NamedTuple):
    shape: HeadShape
    head: Head | TreeHead
    curve: list[float]  # the validation loss as it trained


Fit = Callable[[Progress], Fitted]


@dataclass(frozen=True)
class Candidates:
    """Each public method gives fits that have not yet run, by the names of their heads."""

    name: str
    source: InputKind
    width: int
    outputs: int
    training: Examples
    validation: Examples
    kind: ModelKind
    hidden: Sequence[int]
    top: TopFactory | None
    seed: int
    effort: Effort
    large: bool  # whether the table is, though these rows may be a few of it
    device: torch.device
    sine_steps: float = 1  # a factor on the steps of sine networks

    @property
    def rows(self) -> int:
        return len(self.training.labels)

    @property
    def _mixed(self) -> bool:
        """Whether the user has left the kinds of head to us."""
        return self.kind == "mlp" and not self.top

    def brief(self) -> dict[str, Fit]:
        small = replace(self, hidden=(64, 64), top=None)
        return {self.name: partial(small._network, SOAP, 0, "brief")}

    def fast(self) -> dict[str, Fit]:
        """The heads that even a large table has time for."""
        name, on_activations = self.name, self.source == "activations"
        # With two classes the linear head is quick, and it does best on a rare one.
        has_time = not self.large or (self.outputs == 2 and on_activations)
        if self.kind == "trees":
            return {f"{name} (trees)": self._trees}
        if self.kind == "linear" and not self.top and (has_time or self.effort == "thorough"):
            return {name: self._linear}
        heads: dict[str, Fit] = {name: partial(self._network, SOAP, 0, "quick")}
        if has_time and on_activations and self.rows <= _FEW_ROWS:
            heads[f"{name} (AdamW)"] = partial(self._network, ADAMW, 1, "quick")
        if has_time and self._mixed:
            heads[f"{name} (linear)"] = self._linear
            if self.rows <= _MEDIUM_ROWS:
                heads |= self._tree_heads(large=False)
        return heads

    def full(self) -> dict[str, Fit]:
        """Every head that is worth fitting on a small table."""
        heads = self.fast()
        if (self._mixed or self.top) and self.source == "activations" and self.rows > _FEW_ROWS:
            heads[f"{self.name} (second network)"] = partial(self._network, SOAP, 1, "quick")
        return heads | self._tree_heads() if self._mixed else heads

    def slow(self, curves: Mapping[str, list[float]]) -> Iterator[tuple[str, Fit]]:
        """What `effort: thorough` adds to the `fast` heads, for as long as validation improves.

        `curves` has the validation losses of each head that is fitted, and the caller keeps it up
        to date. A wider network is trained for longer only if the first was still improving at its
        end. Where it gains little, noise is the limit, and trees add more than another would.
        """
        if self.rows <= _MEDIUM_ROWS or not (self._mixed or self.top):
            return
        curve = curves[self.name]
        improving = min(curve) < (1 - _LATE_GAIN) * min(curve[: 3 * len(curve) // 4])
        length: Length = "thorough" if improving else "quick"
        name = f"{self.name} ({'long' if improving else 'wide'})"
        yield name, partial(self._network, SOAP, 1, length, wide=True)
        gain = min(curve) - min(curves[name])
        if improving and gain > _LARGE_GAIN * constant_loss(self.validation):
            yield f"{self.name} (second long)", partial(self._network, SOAP, 2, length, wide=True)
        if gain < _CLEAR_GAIN * min(curve) and self._mixed:
            yield from self._tree_heads().items()

    def _tree_heads(self, large: bool = True) -> dict[str, Fit]:
        heads: dict[str, Fit] = {}
        if trees_pay(self.rows, self.width, self.outputs, self.effort):
            if large:
                heads[f"{self.name} (trees)"] = self._trees
            if self.outputs == 2:  # on noisy labels these do better, and vary less with the seed
                heads[f"{self.name} (small trees)"] = partial(self._trees, small=True)
        return heads

    def _network(
        self,
        settings: OptimiserSettings,
        number: int,
        length: Length,
        progress: Progress,
        wide: bool = False,
    ) -> Fitted:
        # Sines learn the many borders between classes in less time than ReLUs. They do worse on a
        # smooth regression target, and as a wide network.
        many = self.outputs > 2 and self.rows > LARGE_ROWS
        sines = many and self._mixed and length == "quick" and not wide
        layers = [] if self.kind == "linear" else list(self.hidden)
        if wide:
            layers = [2 * units for units in layers + layers[-1:]]
        elif length == "quick" and self.source == "signatures" and not sines:
            layers = [2 * units for units in layers]  # bits take more units to decode than numbers
        shape = HeadShape(
            source=self.source,
            width=self.width,
            hidden=None if self.top else layers,
            activation="sine" if sines else "relu",
        )
        seed, settings = self.seed + number, SINE_SOAP if sines else settings
        head = shape.network(self.outputs, self.top, seed)
        rows = self.training, self.validation
        curve = fit_head(
            head, *rows, settings, seed, progress, length, self.device, self.sine_steps
        )
        return Fitted(shape, head, curve)

    def _linear(self, progress: Progress) -> Fitted:
        training, validation = self._dense()
        (weights, bias), curve = fit_linear(self.outputs, training, validation, progress)
        layer = Linear(weights.T)
        layer.bias.data = torch.from_numpy(bias)
        shape = HeadShape(source=self.source, width=self.width, hidden=[])
        return Fitted(shape, Head(self.source, self.width, nn.Sequential(layer)), curve)

    def _trees(self, progress: Progress, small: bool = False) -> Fitted:
        (training, validation), threads = self._dense(), torch.get_num_threads()
        settings = head_settings(len(training.labels), self.width, self.outputs, self.effort)
        if small:
            settings = replace(settings, leaves=8, learning_rate=0.1, leaf_rows=20)
        booster, curve = fit_trees(
            self.outputs, training, validation, settings, self.seed, threads, progress=progress
        )
        shape = HeadShape(source=self.source, width=self.width, hidden=None, trees=True)
        trees = Trees(booster.model_to_string(), self.width, self.outputs)
        head = TreeHead(self.source, self.width, trees)
        return Fitted(shape, head, curve[:: len(curve) // 32 + 1])

    def _dense(self) -> list[Examples]:
        training = self.training.sample(_MAX_DENSE_CELLS // self.width)
        parts = training, self.validation
        return [replace(part, rows=as_columns(part.rows, self.width)) for part in parts]
