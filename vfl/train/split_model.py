"""What the trainers share whose holders turn their columns into activations.

Such a trainer fits a bottom model at each holder and a top model. The bottom models then freeze,
and the label owner either refits a head on their activations or keeps the top model.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from torch import nn

from vfl.data.features import Features
from vfl.errors import ConfigError
from vfl.maths.arrays import Arrays
from vfl.models import metrics
from vfl.models.calibration import Calibration
from vfl.models.heads import InputKind
from vfl.models.networks import Linear, load_weights, weights_of
from vfl.models.presence import Presence
from vfl.models.refit import Inputs, Predictor
from vfl.models.shapley import coalitions
from vfl.privacy.plan import JobPlan
from vfl.storage.report import Evaluation
from vfl.train.base import Explainer, HolderTrainer, OwnerTrainer, OwnPart
from vfl.train.channel import TensorChannel
from vfl.train.forward import Receiver, Sender, activations_of
from vfl.train.head import HeadDesign, StoredHead, read_fallback, read_head_file
from vfl.train.modules import custom_module, infer
from vfl.train.record import HELD_OUT, RECORDED_ROWS, TRAINED, recorded
from vfl.train.refitting import Received, Refit, balancing_weights, predict
from vfl.train.variants import ColumnVariants, coalition_predictions
from vfl.transport.link import Link

if TYPE_CHECKING:
    from vfl.party.part import Part

# These bound the time that it takes to tell what each holder and each own column is worth.
_VARIANT_PREDICTIONS, _LEAST_VARIANT_ROWS = 100_000, 1_000
_EXPLAINED_AT_ONCE = 16_384  # rows times variants


class SplitHolder(HolderTrainer):
    bottom: nn.Module  # set by the end of `train`
    shown: np.ndarray | None = None  # directions [n, columns] along which a solver showed rows

    def refit(self) -> None:
        self.sender = Sender(self.link, self.plan, self.bottom, self.selection.hashing)
        if self.job.refit in ("selected", "all"):
            rows = self.rows.train if self.job.refit == "all" else self.selected
            self.sender.send(self.features, rows, signatures=False)
        self.sender.send(self.features, self.rows.validation)

    def evaluate(self) -> None:
        self.sender.send(self.features, self.rows.test)

    def weights(self) -> Arrays:
        return weights_of(self.bottom)

    def record(self) -> Arrays:
        """Some validation rows, and the bits and values that left for them."""
        features, held_out = self.features, self.rows.validation
        rows = held_out[features.held(held_out)][:RECORDED_ROWS]
        record = {HELD_OUT: rows}
        if self.plan.uses_activations:
            channel = TensorChannel(self.link, self.job.codec)
            record["activations"] = channel.as_received(activations_of(self.bottom, features, rows))
        if self.shown is not None:  # the audit should judge the rows that a solver showed most of
            more = features.take(rows) @ self.shown.T.astype(np.float32)
            record["activations"] = np.hstack([record["activations"], more])
        if hashing := self.selection.hashing:
            columns = hashing.hasher.columns(features.chunks(rows), len(rows))
            record["signatures"] = np.unpackbits(columns, 1, len(rows), "little").T
        if self.plan.trains:
            record[TRAINED] = self.selected[recorded(len(self.selected))]
        return record

    @staticmethod
    def scorer(link: Link, plan: JobPlan, part: "Part") -> Callable[[Features], None]:
        sender = Sender(link, plan, part.module().eval(), part.hashing)
        return lambda features: sender.send(part.inputs(features), np.arange(len(features)))


@dataclass(frozen=True)
class TrainedTop:
    """The trainer's own top model: the predictor when there is no refit."""

    module: nn.Module
    calibration: Calibration

    def predict(self, inputs: Inputs) -> np.ndarray:
        return self.calibration.apply(infer(self.module, inputs.of("activations")))

    def to_arrays(self) -> tuple[Arrays, str]:
        return weights_of(self.module), self.calibration.model_dump_json()


class SplitOwner(OwnerTrainer):
    top: nn.Module  # `train` sets it: from the holders' activations, side by side, to the outputs

    @staticmethod
    def new_top(plan: JobPlan, factory: str | None, inputs: int, outputs: int) -> nn.Module:
        """A top model of the right shape, to load weights into. This one is a linear map."""
        return linear_top(np.zeros((outputs, inputs)), np.zeros(outputs))

    def calibrate(self, validation: Inputs, truth: np.ndarray) -> Calibration:
        """For the top model, when there is no refit. An exact solution is left as it is."""
        return Calibration.unchanged(self.target)

    def loss_weights(self, rows: np.ndarray) -> np.ndarray:
        """The factor on the loss of each of these aligned rows, as it may shape a message."""
        weights = np.ones(len(rows))
        if self.job.train.class_weights == "balanced":
            labels = self.labels()
            by_class = balancing_weights(labels.values[self.rows.train], labels.outputs)
            weights *= by_class[labels.values[rows]]
        if self.sample_weights is not None and self.job.epsilon is None:  # else only the refit
            weights *= self.sample_weights[rows]
        return weights

    def refit(self, labels: pl.Series) -> StoredHead:
        self.receiver = Receiver(self.link, self.plan, self.cuts)
        self._truth = truth = self.target.encode(labels)
        training = self._training_rows()
        self._validation = validation = self._receive(self.rows.validation)
        design = HeadDesign(
            target=self.target, cuts=self.cuts, top=self.dataset.top, bits=self.receiver.bits
        )
        refit = Refit(self.plan, design, truth[self.rows.train], self.config, self.link.progress)
        predictor: Predictor | TrainedTop
        if self.job.refit == "none":
            predictor = TrainedTop(self.top, self.calibrate(validation.inputs, validation.labels))
        else:
            predictor = refit.main(training, validation)
            self.history.refit_losses = predictor.curves
        if self.plan.trains:
            self.history.record[TRAINED] = self.selected[recorded(len(self.selected))]
        return StoredHead(design, predictor, refit.fallback(training, validation))

    def evaluate(self, head: StoredHead, labels: pl.Series) -> Evaluation:
        def predictions(rows: Received) -> np.ndarray:
            return predict(self.plan, head, rows.inputs, Presence.of(rows.held))

        self._test = self._receive(self.rows.test)
        return self.measure(head, self._truth, *map(predictions, (self._test, self._validation)))

    def coalition_scores(
        self, head: StoredHead, members: np.ndarray
    ) -> tuple[str, np.ndarray] | None:
        if head.fallback is None:
            return None
        test = self._test_sample(len(members))
        presence = Presence.of(test.held)
        found = (
            coalition_predictions(head, test.inputs, presence, one[None])[0] for one in members
        )
        return metrics.main_metric(self.target), self._scores(head, test, found)

    def column_scores(self, head: StoredHead, own: OwnPart) -> np.ndarray | None:
        if head.fallback is None:
            return None
        test = self._test_sample(len(variants := ColumnVariants(head, own.part)))
        found = variants.predictions(test.inputs, Presence.of(test.held), own.features, test.rows)
        return self._scores(head, test, found)

    def _test_sample(self, variants: int) -> Received:
        # A left join needs more rows, since each party holds only some of them.
        predictions = _VARIANT_PREDICTIONS * (4 if self.plan.left_join else 1)
        return self._test.sample_by_class(max(predictions // variants, _LEAST_VARIANT_ROWS))

    def _scores(
        self, head: StoredHead, test: Received, variants: Iterable[np.ndarray]
    ) -> np.ndarray:
        main, found = metrics.main_metric(self.target), []
        for predictions in variants:
            scores = metrics.score(
                self.target, head.calibration, predictions, test.labels, test.weights
            )
            found.append(scores.get(main, np.nan))
            self.link.progress(1)
        return np.array(found)

    @classmethod
    def read_head(cls, plan: JobPlan, folder: Path) -> StoredHead:
        design, arrays, description = read_head_file(folder)
        top = partial(custom_module, design.top, seed=plan.job.seed) if design.top else None
        stored = read_fallback(folder)
        fallback = Predictor.from_arrays(*stored, top) if stored else None
        if plan.job.refit != "none":
            return StoredHead(design, Predictor.from_arrays(arrays, description, top), fallback)
        module = cls.new_top(plan, design.top, sum(design.cuts), design.target.outputs)
        load_weights(module, arrays)
        calibration = Calibration.model_validate_json(description)
        return StoredHead(design, TrainedTop(module.eval(), calibration), fallback)

    @staticmethod
    def scorer(
        link: Link, plan: JobPlan, head: StoredHead
    ) -> Callable[[Presence], Iterator[np.ndarray]]:
        blocks = _predicted_blocks(link, plan, head)
        return lambda presence: (predictions for *_, predictions in blocks(presence))

    @staticmethod
    def explainer(link: Link, plan: JobPlan, head: StoredHead) -> Explainer:
        if head.fallback is None:
            raise ConfigError(
                "this model cannot explain its predictions: it is from release 0.1.0, or is a "
                "clustering, or the label owner cannot tell the parties' inputs apart"
            )
        blocks, game = _predicted_blocks(link, plan, head), coalitions(len(head.design.cuts))
        columns: ColumnVariants | None = None

        def explain(
            presence: Presence, own: OwnPart | None
        ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal columns
            if own and not columns:
                columns = ColumnVariants(head, own.part)
            step = max(_EXPLAINED_AT_ONCE // (len(game.members) + len(columns or ())), 1)
            for first, inputs, predictions in blocks(presence):
                for rows in np.split(np.arange(len(inputs)), range(step, len(inputs), step)):
                    some = inputs.map(itemgetter(rows)), presence[first + rows]
                    variants = [coalition_predictions(head, *some, game.members)]
                    if own and columns:
                        variants.append(columns.predictions(*some, own.features, first + rows))
                    yield predictions[rows], np.concatenate(variants)

        return explain

    def _receive(self, rows: np.ndarray, signatures: bool = True) -> Received:
        return self._labelled(self.receiver.receive(len(rows), signatures), rows)

    def _labelled(self, inputs: Inputs, rows: np.ndarray) -> Received:
        return Received(inputs, self._truth[rows], self.weights_of(rows), self.held[rows], rows)

    def _training_rows(self) -> dict[InputKind, Received]:
        found: dict[InputKind, Received] = {}
        if self.job.refit == "all":
            found["activations"] = self._receive(self.rows.train, signatures=False)
        elif self.job.refit == "selected":
            rows, counts = self._receive(self.selected, signatures=False), self.selection.weights
            weights = np.asarray(counts) * (1 if rows.weights is None else rows.weights)
            inputs, every = rows.inputs, self.selection.signatures
            if every is not None and self.plan.uses_signatures:
                inputs = replace(inputs, signatures=every[self.selection.rows])
            found["activations"] = replace(rows, inputs=inputs, weights=weights)
        if self.plan.uses_signatures:
            signatures = Inputs(None, self.selection.signatures)
            found["signatures"] = self._labelled(signatures, self.rows.train)
        return found


def _predicted_blocks(
    link: Link, plan: JobPlan, head: StoredHead
) -> Callable[[Presence], Iterator[tuple[int, Inputs, np.ndarray]]]:
    """A function that gives the first row, the inputs and the predictions of each next block."""
    if any(plan.down) and head.fallback is None:
        raise ConfigError(
            "this model needs all of its clients; one that is trained with `align.join: left` "
            "can do without some"
        )
    receiver = Receiver(link, plan, head.design.cuts, head.design.bits)

    def blocks(presence: Presence) -> Iterator[tuple[int, Inputs, np.ndarray]]:
        first = 0
        for inputs in receiver.blocks(len(presence)):
            predictions = predict(plan, head, inputs, presence[first : first + len(inputs)])
            if inputs.activations is not None:  # a tree or a ReLU could hide these
                predictions[~np.isfinite(inputs.activations).all(axis=1)] = np.nan
            yield first, inputs, predictions
            first += len(inputs)

    return blocks


def linear_map(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    """`weight` is [outputs, inputs]."""
    layer = Linear(weight)
    load_weights(layer, {"weight": weight, "bias": bias})
    return layer


def linear_top(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    return nn.Sequential(linear_map(weight, bias))
