"""The label owner's two predictors over what the holders sent, and which of them answers.

The main one is fitted on the rows as they are. The fallback sees the same rows with holders left
out at random, so it serves every subset of them: while a client is down, and to tell what each is
worth. Keeping the two apart costs the usual answers no accuracy. After an inner join the fallback
reads only activations, and gets less effort: one small network, or a quick fit if the job's is
thorough.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from vfl.config.party import OwnerConfig
from vfl.maths.arrays import fixed_sample
from vfl.models.defaults import LARGE_ROWS
from vfl.models.devices import choose_device
from vfl.models.heads import Examples, InputKind, Length
from vfl.models.predictor import Inputs, Predictor
from vfl.models.presence import Masking, Presence, random_outages
from vfl.models.refit import fit_predictor
from vfl.privacy.plan import JobPlan
from vfl.train.head import HeadDesign, StoredHead
from vfl.train.modules import custom_module, threads_for, torch_threads

_BRIEF_ROWS = 20_000
_MOST_COPIES = 3  # of a row of a small table, each with other holders left out
# Sine networks stop while they still improve. In a left join they learn a model for each set of
# holders, and the fallback for still more sets, so they get this many times the steps.
_LEFT_JOIN_STEPS, _LEFT_JOIN_FALLBACK_STEPS = 1.75, 4


@dataclass(frozen=True)
class Received:
    """Rows that the holders have sent, with their true labels."""

    inputs: Inputs
    labels: np.ndarray
    weights: np.ndarray | None
    held: np.ndarray  # bool [rows, holders]
    rows: np.ndarray  # which of the aligned rows they are

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Received":
        weights = None if self.weights is None else self.weights[rows]
        inputs = self.inputs.map(lambda every: every[rows])
        return Received(inputs, self.labels[rows], weights, self.held[rows], self.rows[rows])

    def sample_by_class(self, size: int) -> "Received":
        """About `size` rows. A rare class keeps all of its rows, and the weights undo that."""
        classes = self.labels if self.labels.dtype == np.int64 else np.zeros(len(self), int)
        counts = np.bincount(classes)
        chances = np.maximum(size / len(self), size / 4 / len(counts) / counts[classes]).clip(max=1)
        rows = np.flatnonzero(np.random.default_rng(0).random(len(self)) < chances)
        weights = (1 if self.weights is None else self.weights) / chances
        return replace(self, weights=weights).take(rows)

    def masked(self, masking: Masking, down: np.ndarray | bool = False) -> Self:
        return replace(self, inputs=masking.apply(self.inputs, Presence.of(self.held, down)))


@dataclass(frozen=True)
class Refit:
    plan: JobPlan
    design: HeadDesign
    training_labels: np.ndarray  # of all training rows
    config: OwnerConfig
    progress: Callable[[float], None]

    def main(self, training: Mapping[InputKind, Received], validation: Received) -> Predictor:
        if not self.plan.left_join:
            return self._fit(training, validation, self.plan.bits, self.progress)
        masking = _masking(self.design, outages=False)
        masked = {kind: rows.masked(masking) for kind, rows in training.items()}
        return self._fit(
            masked,
            validation.masked(masking),
            masking.signature_width,
            lambda share: self.progress(share / 2),
            sine_steps=_LEFT_JOIN_STEPS,
        )

    def fallback(
        self, training: Mapping[InputKind, Received], validation: Received
    ) -> Predictor | None:
        plan, holders = self.plan, len(self.design.cuts)
        told_apart = plan.left_join or (plan.uses_activations and plan.top_holder != "server")
        if not told_apart:
            return None
        masking, random = _masking(self.design, outages=True), np.random.default_rng(plan.job.seed)
        brief = not plan.left_join and plan.job.effort == "quick"
        if not plan.left_join:
            size = _BRIEF_ROWS if brief else sum(map(len, training.values()))
            training, validation = _pooled(size, training.get("activations"), validation)

        def with_outages(rows: Received, most: int) -> Received:
            if (copies := min(most // len(rows), _MOST_COPIES)) > 1:
                rows = rows.take(np.tile(np.arange(len(rows)), copies))
            return rows.masked(masking, random_outages(len(rows), holders, random))

        most = _BRIEF_ROWS if brief else LARGE_ROWS
        return self._fit(
            {kind: with_outages(rows, most) for kind, rows in training.items()},
            with_outages(validation, most // 10),
            masking.signature_width,
            lambda share: self.progress(1 if brief else (1 + share) / 2),
            plan.job.effort if plan.left_join else "brief" if brief else "quick",
            _LEFT_JOIN_FALLBACK_STEPS if plan.left_join else 1,
        )

    def _fit(
        self,
        training: Mapping[InputKind, Received],
        validation: Received,
        bits: int,
        progress: Callable[[float], None],
        effort: Length | None = None,
        sine_steps: float = 1,
    ) -> Predictor:
        job, target, factory = self.plan.job, self.design.target, self.design.top
        examples = {
            kind: Examples.of(rows.inputs.of(kind), rows.labels, rows.weights)
            for kind, rows in training.items()
        }
        selected = training.get("activations")
        balanced = job.train.class_weights == "balanced"
        with torch_threads(threads_for(max(map(len, training.values())), self.config.threads)):
            return fit_predictor(
                target,
                activations=examples.get("activations"),
                signatures=examples.get("signatures"),
                bits=bits,
                validation=(validation.inputs, validation.labels, validation.weights),
                kind=job.model.kind,
                hidden=job.model.hidden,
                seed=job.seed,
                effort=effort or job.effort,
                selected_signatures=selected.inputs.signatures if selected else None,
                class_weights=balancing_weights(self.training_labels, target.outputs)
                if balanced
                else None,
                top=partial(custom_module, factory, seed=job.seed) if factory else None,
                threads=self.config.threads,
                device=choose_device(self.config.device),
                sine_steps=sine_steps,
                progress=progress,
            )


def predict(plan: JobPlan, head: StoredHead, inputs: Inputs, presence: Presence) -> np.ndarray:
    if presence.down.any():
        return predict_fallback(head, inputs, presence)
    if plan.left_join:
        inputs = _masking(head.design, outages=False).apply(inputs, presence)
    return cast(Predictor, head.predictor).predict(inputs)


def predict_fallback(head: StoredHead, inputs: Inputs, presence: Presence) -> np.ndarray:
    masked = _masking(head.design, outages=True).apply(inputs, presence)
    return cast(Predictor, head.fallback).predict(masked)


def balancing_weights(classes: np.ndarray, count: int) -> np.ndarray:
    """A weight for each class that gives all classes the same total."""
    return len(classes) / (count * np.maximum(np.bincount(classes, minlength=count), 1))


def _masking(design: HeadDesign, outages: bool) -> Masking:
    return Masking(design.cuts, design.bits, outages)


def _pooled(
    size: int, training: Received | None, validation: Received
) -> tuple[dict[InputKind, Received], Received]:
    """Few training rows may have been sent, or none, so most validation rows join them."""
    if validation.weights is not None:  # else either part might be left without weight
        validation = validation.take(np.flatnonzero(validation.weights))
    rows = np.arange(len(validation))
    checking = fixed_sample(rows, len(rows) // 4 + 1)
    parts = [validation.take(np.setdiff1d(rows, checking) if len(rows) > 1 else rows)]
    if training:
        parts.append(training.sample_by_class(size))
    examples = [
        Examples.of(part.inputs.of("activations"), part.labels, part.weights) for part in parts
    ]
    pooled = Received(
        Inputs(np.concatenate([part.rows for part in examples]), None),
        np.concatenate([part.labels for part in examples]),
        np.concatenate([part.weights for part in examples]),
        np.concatenate([part.held for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )
    return {"activations": pooled}, validation.take(checking)
