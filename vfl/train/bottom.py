"""A holder's bottom model over its own rows."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from vfl.data.features import Features
from vfl.train.modules import infer


@dataclass
class Bottom:
    module: nn.Module
    features: Features
    cut: int

    def activations(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([infer(self.module, block) for block in self.features.chunks(rows)])
