"""A holder's bottom model over its own rows."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from vfl.data.features import Features
from vfl.train.modules import infer
from vfl.train.noise import Noise


@dataclass
class Bottom:
    module: nn.Module
    features: Features
    noise: Noise
    noise_level: float
    noise_scale: np.ndarray  # one for each activation, so its length is the cut

    @property
    def cut(self) -> int:
        return len(self.noise_scale)

    def scale_noise(self, sample: np.ndarray) -> None:
        """Keep the noise in proportion, or training could outgrow it."""
        if self.noise_level:
            self.noise_scale = self.noise_level * infer(self.module, sample).std(axis=0)

    def activations(self, rows: np.ndarray) -> np.ndarray:
        values = np.concatenate([infer(self.module, x) for x in self.features.chunks(rows)])
        if self.noise_level:
            values += self.noise_scale * self.noise.fixed(rows, self.cut)
        return values
