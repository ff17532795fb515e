"""The trainers by name. Each is one module that holds both sides."""

import importlib
from typing import cast

from vfl.config.job import Job
from vfl.train.base import Trainer


def trainer_of(job: Job) -> Trainer:
    """Imported on demand, since the solver's libraries would slow every daemon's start."""
    return cast(Trainer, importlib.import_module(f"vfl.train.{job.trainer}"))
