"""When to stop, judged from the learning curves alone so that a resumed job decides the same."""

import math

import numpy as np

from vfl.errors import TrainingError

VALIDATION_PATIENCE = 10  # half the most checks, since the rate first rises and only then falls
CALM_EPOCHS, CALM_CHANGE = 5, 1e-4  # the HaCore paper's rule
DIVERGED = 1e4  # a loss starts near 1, as targets are standardised and weights average 1


def check_loss(loss: float) -> None:
    if not math.isfinite(loss) or loss > DIVERGED:
        raise TrainingError("the loss diverged; lower train.learning_rate")


def is_best(validation_losses: list[float]) -> bool:
    return int(np.argmin(validation_losses)) == len(validation_losses) - 1


def should_stop(rule: str, losses: list[float], validation_losses: list[float]) -> bool:
    if rule == "validation" and validation_losses:
        return len(validation_losses) - 1 - int(np.argmin(validation_losses)) >= VALIDATION_PATIENCE
    if rule == "loss" and len(losses) > CALM_EPOCHS:
        recent = np.array(losses[-CALM_EPOCHS - 1 :])
        return bool(np.all(np.abs(np.diff(recent)) <= CALM_CHANGE * recent[:-1]))
    return False
