import re

import numpy as np
import pytest

from vfl.errors import StorageError
from vfl.models.boosting import TreeSettings, fit_trees
from vfl.models.heads import Examples
from vfl.models.trees import Trees, as_outputs

WIDTH = 6


def rows_of(random, count):
    rows = random.standard_normal((count, WIDTH), np.float32)
    rows[:, 1], rows[:, 2], rows[:, 3] = rows[:, 1] > 0, rows[:, 2].round(), 0
    return rows


def fitted(outputs, leaves, leaf_rows=2):
    random = np.random.default_rng(outputs)
    rows = rows_of(random, 3000)
    signal = np.sin(3 * rows[:, 0]) + rows[:, 1] * rows[:, 2] + rows[:, 4] * rows[:, 5]
    labels = signal if outputs == 1 else signal.argsort().argsort() * outputs // len(rows)
    examples = Examples.of(rows, labels)
    settings = TreeSettings(leaves, 0.2, 12, leaf_rows=leaf_rows)
    return fit_trees(outputs, examples, examples, settings, seed=0)[0], rows


@pytest.mark.parametrize(
    ("outputs", "leaves", "leaf_rows"), [(1, 255, 2), (2, 8, 2), (5, 63, 2), (3, 8, 3000)]
)
def test_predictions_are_exactly_those_of_lightgbm(outputs, leaves, leaf_rows):
    booster, seen = fitted(outputs, leaves, leaf_rows)
    text = booster.model_to_string()
    cuts = np.float32(" ".join(re.findall("\nthreshold=(.*)", text)).split() or [0])
    random = np.random.default_rng(0)
    cuts[abs(cuts) < 1e-30] = 0  # LightGBM reads so small a value as zero
    on_thresholds = random.choice(cuts, (300, WIDTH))
    rows = random.permutation(np.vstack([seen[:300], 5 * rows_of(random, 300), on_thresholds]))
    trees, expected = Trees(text, WIDTH, outputs), booster.predict(rows, raw_score=True)
    for count in (0, 1, 8, 9, 256, 257, len(rows)):
        found = trees.outputs(rows[:count])
        assert found.shape == (count, outputs)
        np.testing.assert_array_equal(found, as_outputs(expected[:count], outputs))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        (r"(?s)Tree=3.*", ""),
        (r"(?s).*", "nothing"),
        (r"\nsplit_feature=\d+", f"\nsplit_feature={WIDTH}"),
        (r"\nsplit_feature=\d+", "\nsplit_feature=-1"),
        (r"\nsplit_feature=\d+ ", "\nsplit_feature="),
        (r"\nleft_child=-?\d+", "\nleft_child=0"),
        (r"\nleft_child=-?\d+", "\nleft_child=7"),
        (r"\nright_child=-?\d+", "\nright_child=-9"),
        (r"\nright_child=-?\d+", "\nright_child=" + 30 * "9"),
        (r"\nthreshold=\S+", "\nthreshold=x"),
    ],
)
def test_damaged_trees_are_refused(pattern, damage):
    text = re.sub(pattern, damage, fitted(1, 8)[0].model_to_string(), count=1)
    with pytest.raises(StorageError, match="cannot be read"):
        Trees(text, WIDTH, 1)


@pytest.mark.parametrize("width", [WIDTH - 1, WIDTH + 1])
def test_rows_of_another_width_are_refused(width):
    trees = Trees(fitted(1, 8)[0].model_to_string(), WIDTH, 1)
    with pytest.raises(ValueError, match=f"{WIDTH} columns"):
        trees.outputs(np.zeros((20, width), np.float32))
