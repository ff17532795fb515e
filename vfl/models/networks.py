"""The bottom and top models. They draw from their own seeds, never from torch's global state."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from vfl.errors import StorageError
from vfl.maths.arrays import Arrays
from vfl.maths.components import linear_weights, spline_weights

ModelKind = Literal["mlp", "linear", "trees"]
Activation = Literal["relu", "sine"]


class Linear(nn.Linear):
    """A linear layer that starts from given weights [outputs, inputs] and no bias."""

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__(weight.shape[1], weight.shape[0])
        with torch.no_grad():
            self.weight.copy_(torch.from_numpy(weight.astype(np.float32)))
            self.bias.zero_()

    def reset_parameters(self) -> None:
        """Skip the default initialisation, which draws from torch's global generator."""


def linear_bottom(sample: np.ndarray, cut: int, seed: int) -> nn.Module:
    return Linear(linear_weights(sample, cut, seed))


def spline_bottom(sample: np.ndarray, columns: int, leading: int, cut: int, seed: int) -> nn.Module:
    return Linear(spline_weights(sample, columns, leading, cut, seed))


def top_model(
    kind: ModelKind,
    inputs: int,
    outputs: int,
    hidden: Sequence[int],
    seed: int,
    activation: Activation = "relu",
) -> nn.Module:
    """Linear layers with the activation between them; `linear` has no hidden ones."""
    random = np.random.default_rng(seed)
    widths = [inputs, *(() if kind == "linear" else hidden), outputs]
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise(widths):
        weight = random.uniform(-1, 1, (fan_out, fan_in)) / np.sqrt(fan_in)
        layers += [Linear(weight), _sine() if activation == "sine" else nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def _sine() -> nn.Module:
    from vfl.models.sine import Sine  # it imports numba, which a server's top model does not need

    return Sine()


def weighted_loss(outputs: Tensor, values: Tensor, weights: Tensor | None) -> tuple[float, Tensor]:
    """The mean of weight x loss, and its gradient by the outputs.

    The loss is cross-entropy for int64 classes [n] or probabilities [n, classes], and the squared
    error for other `values` [n].
    """
    outputs, rows, soft = outputs.detach(), len(values), values.ndim == 2
    values = values.reshape(rows, -1)
    shares = torch.full((rows,), 1 / rows) if weights is None else weights / rows
    if soft:
        logs = outputs.log_softmax(1)
        losses, slopes = -(values * logs).sum(1, keepdim=True), logs.exp() - values
    elif values.dtype == torch.int64:
        few = outputs.shape[1] < 16  # too few to fill a SIMD vector, so vectorise over the rows
        logs = outputs.T.log_softmax(0).T if few else outputs.log_softmax(1)
        losses = -logs.gather(1, values)
        slopes = logs.exp_().scatter_(1, values, torch.expm1(-losses))
    else:
        errors = outputs - values
        losses, slopes = errors.square(), 2 * errors
    return shares.dot(losses[:, 0]).item(), slopes.mul_(shares[:, None])


def backward_from(outputs: Tensor, gradient: Tensor) -> None:
    """`outputs.backward(gradient)`, whose first call would import SymPy to compare the shapes."""
    torch.dot(outputs.reshape(-1), gradient.reshape(-1)).backward()


def weights_of(module: nn.Module) -> Arrays:
    """A copy of the module's parameters and buffers."""
    return {name: tensor.numpy(force=True).copy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise StorageError("the saved weights do not fit the model", str(error)) from error
