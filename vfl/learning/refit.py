"""The label owner's final model, fitted locally on true labels once the bottoms are frozen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError
from torch import nn

from vfl.errors import ConfigError, StorageError
from vfl.labels.target import Target
from vfl.learning.calibration import Calibration, fit_blend
from vfl.learning.heads import Examples, Head, Source, fit_head
from vfl.learning.networks import Arrays, ModelKind, load_weights, top_model, weights_of

TopFactory = Callable[[int, int], nn.Module]


@dataclass(frozen=True)
class Inputs:
    """What the label owner holds about some rows."""

    activations: np.ndarray | None  # float32 [n, sum of cuts]
    signatures: np.ndarray | None  # uint64 [n, words]
    bits: int


class _Shape(BaseModel):
    """Enough to rebuild a head. `hidden` is None where the network is the user's own."""

    source: Source
    width: int
    hidden: list[int] | None

    def build(self, outputs: int, top: TopFactory | None, seed: int = 0) -> Head:
        if self.hidden is not None:
            network = top_model("mlp", self.width, outputs, self.hidden, seed)
        elif top is not None:
            network = top(self.width, outputs)
        else:
            raise ConfigError("this model has a custom top model, which must be given to load it")
        return Head(self.source, self.width, network)


class _Description(BaseModel):
    version: Literal[1] = 1
    shapes: list[_Shape]
    blend: list[float]
    calibration: Calibration
    curves: dict[str, list[float]]


class Predictor:
    """A calibrated blend of heads."""

    def __init__(self, heads: list[Head], description: _Description) -> None:
        self._heads = nn.ModuleList(heads).eval()
        self._description = description
        self.calibration = description.calibration
        self.curves = description.curves
        self.uses_signatures = any(head.source == "signatures" for head in heads)

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Probabilities [n, classes] or standardised values [n]."""
        blend = np.array(self._description.blend, np.float32)
        return self.calibration.apply(np.tensordot(blend, _outputs(self._heads, inputs), 1))

    def to_arrays(self) -> tuple[Arrays, str]:
        return weights_of(self._heads), self._description.model_dump_json()

    @classmethod
    def from_arrays(cls, arrays: Arrays, json: str, top: TopFactory | None = None) -> Self:
        try:
            description = _Description.model_validate_json(json)
        except ValidationError as error:
            raise StorageError("the saved model's format is unknown", str(error)) from error
        outputs = len(description.calibration.bias)
        predictor = cls([shape.build(outputs, top) for shape in description.shapes], description)
        load_weights(predictor._heads, arrays)
        return predictor


def _outputs(heads, inputs: Inputs) -> np.ndarray:
    return np.stack([head.outputs(getattr(inputs, head.source)).numpy() for head in heads])


def fit_predictor(
    target: Target,
    *,
    activations: tuple[np.ndarray, np.ndarray] | None,
    weights: np.ndarray | None,
    signatures: tuple[np.ndarray, np.ndarray] | None,
    selected: np.ndarray | None,
    bits: int,
    validation: tuple[Inputs, np.ndarray],
    kind: ModelKind,
    hidden: Sequence[int],
    seed: int,
    class_weights: np.ndarray | None = None,
    top: TopFactory | None = None,
    progress: Callable[[float], None],
) -> Predictor:
    """Fit a head on each kind of input that is given, and blend them on the validation rows."""
    held_out, truth = validation
    layers = list(hidden) if kind == "mlp" else []
    jobs = []
    if signatures is not None:
        jobs.append(
            (
                _Shape(source="signatures", width=bits, hidden=[2 * n for n in layers]),
                signatures,
                None,
            )
        )
    if activations is not None:
        shape = _Shape(
            source="activations", width=activations[0].shape[1], hidden=None if top else layers
        )
        jobs.append((shape, activations, weights))
    heads, curves = [], {}
    for number, (shape, training, weight) in enumerate(jobs):
        head = shape.build(target.outputs, top, seed)
        curves[shape.source] = fit_head(
            head,
            _examples(*training, weight, class_weights),
            _examples(getattr(held_out, shape.source), truth, None, class_weights),
            seed,
            lambda share, number=number: progress((number + share) / len(jobs)),
        )
        heads.append(head)
    outputs = _outputs(heads, held_out)
    blend = fit_blend(outputs, truth)[0]
    calibration = Calibration.fit(target, np.tensordot(blend, outputs, 1), truth)
    shapes = [job[0] for job in jobs]
    return Predictor(
        heads,
        _Description(shapes=shapes, blend=blend.tolist(), calibration=calibration, curves=curves),
    )


def _examples(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    class_weights: np.ndarray | None,
) -> Examples:
    combined = np.ones(len(labels), np.float32)
    if weights is not None:
        combined *= weights
    if class_weights is not None:
        combined *= class_weights[labels]
    return Examples(rows, labels, combined / combined.mean())
