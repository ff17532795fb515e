"""The top model in training, at the label owner or on the server."""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from vfl.maths.arrays import Arrays
from vfl.train.learner import Learner
from vfl.train.modules import infer
from vfl.train.record import Sent
from vfl.train.wire import Cut
from vfl.transport.link import Link
from vfl.transport.packing import pack_array, unpack_array
from vfl.transport.session import SERVER
from vfl.wire.instruction_pb2 import Instruction
from vfl.wire.session_pb2 import Ack, Array
from vfl.wire.train_pb2 import Plan, TopModel, Verdict


class Top(Protocol):
    def step(self, rows: int, backward: Callable[[Tensor], None]) -> Sent:
        """Train on the next batch. `backward` propagates the loss from the model's outputs."""

    def outputs(self, rows: int) -> np.ndarray: ...

    def follow(self, verdict: Verdict) -> None: ...

    def state(self) -> Arrays: ...


class LocalTop(Learner):
    def __init__(
        self, module: nn.Module, cut: Cut, widths: Sequence[int], plan: Plan, saved: Arrays
    ) -> None:
        super().__init__(module, plan.top_rate, plan.steps, saved)
        self._cut, self._widths = cut, widths

    def step(self, rows: int, backward: Callable[[Tensor], None]) -> Sent:
        cut, widths = self._cut, self._widths
        activations = torch.from_numpy(cut.gather_activations(rows, widths)).requires_grad_()
        backward(self.module(activations))
        parts = np.split(cast(Tensor, activations.grad).numpy(), np.cumsum(widths)[:-1], axis=1)
        gradients = dict(zip(cut.link.holders, parts, strict=True))
        cut.send_gradients(gradients)
        self.optimiser.step()  # after sending, so that it overlaps the holders' work
        clients = cut.link.session.clients
        return lambda kept: {seat: cut.as_received(gradients[seat][kept]) for seat in clients}

    def outputs(self, rows: int) -> np.ndarray:
        return infer(self.module, self._cut.gather_activations(rows, self._widths))


class RemoteTop:
    """The label owner's stand-in for a top model on the server."""

    def __init__(self, link: Link, model: TopModel) -> None:
        self._link = link
        link.send(SERVER, Instruction(stage=link.stage, train_top=model))

    def step(self, rows: int, backward: Callable[[Tensor], None]) -> Sent:
        outputs = torch.from_numpy(self.outputs(rows)).requires_grad_()
        backward(outputs)
        gradient = cast(Tensor, outputs.grad).numpy()
        self._link.send(SERVER, pack_array(gradient))
        return lambda kept: {SERVER: gradient[kept]}

    def outputs(self, rows: int) -> np.ndarray:
        return unpack_array(self._link.recv(SERVER, Array))

    def follow(self, verdict: Verdict) -> None:
        self._link.send(SERVER, verdict)
        if verdict.checkpoint:
            self._link.recv(SERVER, Ack)

    def state(self) -> Arrays:
        return {}
