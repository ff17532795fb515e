import numpy as np
import pytest
import torch

from vfl.models.sine import Sine


@pytest.mark.parametrize("scale", [0.01, 3, 500])
def test_training_sees_the_sine_and_its_slope(scale):
    angles, pull = np.random.default_rng(0).standard_normal((2, 37, 300), np.float32)
    inputs = torch.tensor(scale * angles, requires_grad=True)
    outputs = Sine()(inputs.T).T
    outputs.backward(torch.from_numpy(pull))
    exact = inputs.detach().double()
    torch.testing.assert_close(outputs.double(), exact.sin(), atol=1e-6, rtol=0)
    torch.testing.assert_close(
        inputs.grad.double(), exact.cos() * torch.tensor(pull), atol=5e-6, rtol=0
    )
