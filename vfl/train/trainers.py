"""The trainers by name. Each is one module that holds both sides."""

from vfl.config.job import Job
from vfl.train import clustering, linear, neural
from vfl.train.base import Trainer

_TRAINERS: dict[str, Trainer] = {"neural": neural, "linear": linear, "kmeans": clustering}


def trainer_of(job: Job) -> Trainer:
    return _TRAINERS[job.trainer]
