"""The label owner's final model as it is stored and scored: a calibrated blend of heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ValidationError
from torch import nn

from vfl.errors import ConfigError, StorageError
from vfl.maths.arrays import Arrays
from vfl.models.calibration import Calibration
from vfl.models.heads import Head, InputKind, as_columns
from vfl.models.networks import Activation, load_weights, top_model, weights_of
from vfl.models.trees import Trees

TopFactory = Callable[[int, int], nn.Module]


@dataclass(frozen=True)
class Inputs:
    """What the label owner holds about some rows."""

    activations: np.ndarray | None  # float32 [n, sum of cuts]
    signatures: np.ndarray | None  # uint64 [n, words]

    def __len__(self) -> int:
        return len(self.of("signatures" if self.activations is None else "activations"))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Inputs":
        parts = self.activations, self.signatures
        return Inputs(*(None if rows is None else function(rows) for rows in parts))

    def of(self, source: InputKind) -> np.ndarray:
        rows = self.activations if source == "activations" else self.signatures
        if rows is None:
            raise ValueError(f"the model needs {source}")
        return rows


class TreeHead(NamedTuple):
    source: InputKind
    width: int
    trees: Trees

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        return self.trees.outputs(as_columns(rows, self.width))


class HeadShape(BaseModel):
    """Enough to build a head. A network's `hidden` is None where it is the user's own."""

    source: InputKind
    width: int
    hidden: list[int] | None
    trees: bool = False
    activation: Activation = "relu"

    def network(self, outputs: int, top: TopFactory | None, seed: int = 0) -> Head:
        if self.hidden is not None:
            network = top_model("mlp", self.width, outputs, self.hidden, seed, self.activation)
        elif top is not None:
            network = top(self.width, outputs)
        else:
            raise ConfigError("this model has a custom top model, which must be given to load it")
        return Head(self.source, self.width, network)


class PredictorDescription(BaseModel):
    version: Literal[1, 2] = 2  # version 1 has no trees or sines
    shapes: list[HeadShape]
    blend: list[float]
    calibration: Calibration
    curves: dict[str, list[float]]


class Predictor:
    """A calibrated blend of heads. `curves` has each head's validation loss as it trained."""

    def __init__(self, heads: Sequence[Head | TreeHead], description: PredictorDescription) -> None:
        self._heads = heads
        self._description = description
        self._blend = np.array(description.blend, np.float32)
        self.calibration = description.calibration
        self.curves = description.curves

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Probabilities [n, classes] or standardised values [n], as float32."""
        return self.calibration.apply(np.tensordot(self._blend, outputs_of(self._heads, inputs), 1))

    def to_arrays(self) -> tuple[Arrays, str]:
        """The weights, and JSON that describes the rest."""
        arrays: Arrays = {}
        for number, head in enumerate(self._heads):
            if isinstance(head, TreeHead):
                arrays[f"{number}.trees"] = np.frombuffer(head.trees.text.encode(), np.uint8)
            else:
                arrays |= {f"{number}.{name}": array for name, array in weights_of(head).items()}
        return arrays, self._description.model_dump_json()

    @classmethod
    def from_arrays(cls, arrays: Arrays, json: str, top: TopFactory | None = None) -> Self:
        try:
            description = PredictorDescription.model_validate_json(json)
        except ValidationError as error:
            raise StorageError("the saved model's format is unknown", str(error)) from error
        outputs = len(description.calibration.bias)

        def load(number: int, shape: HeadShape) -> Head | TreeHead:
            start = f"{number}."
            own = {
                name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)
            }
            if shape.trees:
                trees = Trees(own["trees"].tobytes().decode(), shape.width, outputs)
                return TreeHead(shape.source, shape.width, trees)
            head = shape.network(outputs, top)
            load_weights(head, own)
            return head.eval()

        return cls([load(*numbered) for numbered in enumerate(description.shapes)], description)


def outputs_of(heads: Sequence[Head | TreeHead], inputs: Inputs) -> np.ndarray:
    """Every head's logits or values, [heads, n, outputs]."""
    return np.stack([head.outputs(inputs.of(head.source)) for head in heads])
