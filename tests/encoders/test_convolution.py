import pytest
import torch

from vfl.encoders.convolution import bottom
from vfl.errors import ConfigError


@pytest.mark.parametrize("side", [2, 5, 32])
def test_any_square_trains_even_on_one_row(side):
    assert bottom(3 * side**2, 7)(torch.ones(1, 3 * side**2)).shape == (1, 7)


def test_other_columns_are_refused():
    with pytest.raises(ConfigError, match="square 3-band"):
        bottom(3 * 32**2 + 1, 7)


def test_it_learns_the_direction_of_stripes():
    torch.manual_seed(0)
    stripes = torch.rand(256, 3, 8, 1).expand(-1, -1, -1, 8)
    labels = torch.arange(256) % 2
    rows = torch.where(labels[:, None, None, None] == 1, stripes, stripes.mT).flatten(1)
    network = bottom(rows.shape[1], 2)
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for _ in range(50):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(rows[:192]), labels[:192]).backward()
        optimiser.step()
    assert (network.eval()(rows[192:]).argmax(1) == labels[192:]).float().mean() > 0.95
