"""Selection and training as the label owner leads them. Nothing here is given a true label."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from vfl.align.split import Alignment
from vfl.config.job import Job
from vfl.labels.protection import TrainingLabels
from vfl.learning.networks import top_model
from vfl.select import method_named
from vfl.select.base import OwnerView, Selection
from vfl.storage.checkpoints import SELECTED, Checkpoints
from vfl.storage.files import section
from vfl.train import splitnn
from vfl.train.modules import custom_module
from vfl.train.plan import make_plan
from vfl.train.top import LocalTop, RemoteTop, Top
from vfl.train.wire import Cut
from vfl.transport.link import Link
from vfl.wire.train_pb2 import TopModel


def balancing_weights(classes: np.ndarray, count: int) -> np.ndarray:
    """A weight for each class that gives all classes the same total."""
    return len(classes) / (count * np.maximum(np.bincount(classes, minlength=count), 1))


def new_top(job: Job, factory: str | None, inputs: int, outputs: int) -> nn.Module:
    if factory:
        return custom_module(factory, inputs, outputs, job.seed)
    return top_model(job.model.kind, inputs, outputs, job.model.hidden, job.seed)


@dataclass(frozen=True)
class Leader:
    link: Link
    job: Job
    rows: Alignment
    labels: Callable[[], TrainingLabels]
    saved: Checkpoints

    def select(self, rng: np.random.Generator) -> Selection:
        def training_labels() -> TrainingLabels:
            labels, train = self.labels(), self.rows.train
            return replace(labels, values=labels.values[train], strata=labels.strata[train])

        view = OwnerView(self.link, self.job, len(self.rows.train), training_labels, rng)
        method = method_named(self.job.select.method)
        return Selection.from_arrays(
            self.saved.stage(SELECTED, lambda: method.at_owner(view).to_arrays())
        )

    def train(
        self, selection: Selection, cuts: list[int], factory: str | None, checkpoint_seconds: float
    ) -> tuple[nn.Module, splitnn.History]:
        """Returns the top model; for one on the server, the identity on its outputs."""
        link, job, rows, labels = self.link, self.job, self.rows, self.labels()
        values, weights = labels.values[rows.train[selection.rows]], selection.weights
        if job.train.class_weights == "balanced":
            by_class = balancing_weights(labels.values[rows.train], labels.outputs)
            weights = by_class[values] * (1 if weights is None else weights)
        if weights is not None:
            weights = (weights / weights.mean()).astype(np.float32)
        examples = splitnn.Examples(values, weights, labels.values[rows.validation])

        plan = make_plan(job, len(selection.rows), len(rows.validation))
        plan.resumed = self.saved.resumed
        module: nn.Module = nn.Identity()
        top: Top
        if job.model.top == "server":
            shape = {"kind": job.model.kind, "hidden": job.model.hidden, "outputs": labels.outputs}
            top = RemoteTop(link, TopModel(**shape, cuts=cuts, codec=job.codec, plan=plan))  # type: ignore[arg-type]
        else:
            module = new_top(job, factory, sum(cuts), labels.outputs)
            state = section("top", self.saved.training_state())
            top = LocalTop(module, Cut(link, job.codec), cuts, plan, state)
        history = splitnn.at_owner(link, job, plan, top, examples, self.saved, checkpoint_seconds)
        return module, history
