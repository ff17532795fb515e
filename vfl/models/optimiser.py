"""AdamW on a one-cycle schedule.

This uses torch's functional form. Building a `torch.optim.Optimizer` imports the compiler,
which costs each process seconds, and its bookkeeping outweighs the update of a small model.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from vfl.maths.arrays import Arrays
from vfl.models.devices import device_of

RateSchedule = Callable[[int, int], float]


def one_cycle(step: int, steps: int, rise: float = 0.1, fall: float = 0.9) -> float:
    """The share of the peak rate at a step counted from 0.

    It rises and falls in straight lines, over these shares of the steps, and stays level between.
    """
    position = (min(step, steps - 1) + 0.5) / steps
    return min(position / rise, 1, (1 - position) / fall)


class Optimiser:
    def __init__(
        self,
        module: nn.Module,
        learning_rate: float,
        steps: int,
        weight_decay: float | None = None,
        schedule: RateSchedule = one_cycle,
    ) -> None:
        """By default the weight decay is shared out over the steps, so long runs decay gently."""
        self._parameters = [p for p in module.parameters() if p.requires_grad]
        self._values = [p.data for p in self._parameters]  # which autograd does not watch
        self._means = [torch.zeros_like(p) for p in self._parameters]
        self._squares = [torch.zeros_like(p) for p in self._parameters]
        self._learning_rate, self._schedule = learning_rate, schedule
        self._steps = max(steps, 1)
        self._weight_decay = min(128 / self._steps, 0.1) if weight_decay is None else weight_decay
        self._taken = 0
        self._counts = torch.zeros(len(self._parameters), device=device_of(module))
        self._counters = list(self._counts)  # `adamw` adds one to each

    @property
    def rate(self) -> float:
        """The learning rate of the next step."""
        return self._learning_rate * self._schedule(self._taken, self._steps)

    def step(self) -> None:
        """Update the parameters from their gradients, then clear those."""
        rate = self.rate
        self._taken += 1
        adamw(
            self._values,
            [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters],
            self._means,
            self._squares,
            [],
            self._counters,
            fused=True,
            lr=rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None

    def moments(self, number: int) -> tuple[Tensor, Tensor]:
        """The live running mean and mean square of one parameter's gradient."""
        return self._means[number], self._squares[number]

    def state(self) -> Arrays:
        """A copy of everything that `load` needs to go on from here."""
        moments = {name: t.numpy(force=True).copy() for name, t in self._named_moments().items()}
        return {"steps": np.array(self._taken, np.float32), **moments}

    def load(self, state: Arrays) -> None:
        self._taken = int(state["steps"].item())
        self._counts.fill_(self._taken)
        for name, tensor in self._named_moments().items():
            tensor.copy_(torch.tensor(state[name]).reshape(tensor.shape))

    def _named_moments(self) -> dict[str, Tensor]:
        means = {f"mean.{i}": mean for i, mean in enumerate(self._means)}
        return means | {f"square.{i}": square for i, square in enumerate(self._squares)}
