"""Fits gradient-boosted trees with LightGBM: a head of the label owner's model, and the baselines.

LightGBM is imported late, since it takes over a second and many commands never need it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from vfl.models import metrics
from vfl.models.calibration import Calibration, held_out_loss
from vfl.models.defaults import LARGE_ROWS, Effort
from vfl.models.heads import Examples
from vfl.models.target import Target
from vfl.models.trees import as_outputs

if TYPE_CHECKING:
    from lightgbm import Booster

_MIN_ROUNDS = 50
# What a head's trees may cost, in the units of `head_settings`: about a millisecond on one core.
_BUDGET = {"quick": 15_000, "thorough": 30_000}
_ROWS_PER_TREE = 50  # in `alone`, where `most_rows` bounds the trees too, and with them the time
_STOPPING_SHARE = 0.1


@dataclass(frozen=True)
class TreeSettings:
    leaves: int
    learning_rate: float
    rounds: int  # the most; validation rows usually stop it sooner
    column_share: float = 1.0
    leaf_rows: int = 20
    bins: int = 255


def head_settings(rows: int, width: int, outputs: int, effort: Effort) -> TreeSettings:
    """Trees for activations or bits. These repeat each other, so a tree needs only some of them."""
    leaves = 255 if rows > LARGE_ROWS else 63
    round_cost = (
        (leaves / 25 + rows / 4000) * max(width, 64) / 128 * (outputs if outputs > 2 else 1)
    )
    rounds = int(np.clip(_BUDGET[effort] / round_cost, _MIN_ROUNDS, 2000))
    rate = float(np.clip(20 / rounds, 0.05, 0.2))
    share = min(max(0.2, 8 / width), 1)
    return TreeSettings(
        leaves, rate, rounds, share, leaf_rows=10, bins=255 if rows > 20_000 else 63
    )


def trees_pay(rows: int, width: int, outputs: int, effort: Effort) -> bool:
    """Whether there are enough rows, and time for enough rounds, for trees to add to a network."""
    needed = 300 if rows > LARGE_ROWS else _MIN_ROUNDS
    return rows >= 500 and head_settings(rows, width, outputs, effort).rounds > needed


def fit_trees(
    outputs: int,
    training: Examples,
    validation: Examples,
    settings: TreeSettings,
    seed: int,
    threads: int = 1,
    categories: Sequence[int] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> tuple["Booster", list[float]]:
    """The trees up to the round that did best on `validation`, and the loss after each round.

    The columns at the positions `categories` hold category numbers.
    """
    import lightgbm

    parameters = {
        "objective": {1: "regression", 2: "binary"}.get(outputs, "multiclass"),
        "num_class": outputs if outputs > 2 else 1,
        "metric": "none",
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "max_bin": settings.bins,
        "feature_fraction": settings.column_share,
        "min_data_in_leaf": settings.leaf_rows,
        "lambda_l2": 1,  # without it, the leaves of a rare class diverge
        "seed": seed % 2**31,
        "num_threads": threads,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    fitting, checking = (
        lightgbm.Dataset(
            part.rows, part.labels, weight=part.weights, categorical_feature=list(categories)
        )
        for part in (training, validation)
    )
    curve: list[float] = []

    def loss(predictions: np.ndarray, _: Any) -> tuple[str, float, bool]:
        scores = predictions.reshape(len(validation.labels), -1)
        if outputs > 1:  # LightGBM gives probabilities, and for two classes only the second's
            scores = np.log((np.hstack([1 - scores, scores]) if outputs == 2 else scores) + 1e-30)
        curve.append(held_out_loss(scores, validation.labels, validation.weights))
        progress(len(curve) / settings.rounds)
        return "loss", curve[-1], False

    stopping = lightgbm.early_stopping(round(2.5 / settings.learning_rate), verbose=False)
    booster = lightgbm.train(
        parameters, fitting, settings.rounds, [checking], feval=loss, callbacks=[stopping]
    )
    return booster, curve


def tuned(
    target: Target,
    frame: pl.DataFrame,
    labels: np.ndarray,
    parts: Sequence[np.ndarray],
    seed: int,
    threads: int = 1,
    weights: np.ndarray | None = None,
) -> tuple[dict[str, float], np.ndarray]:
    """LightGBM with the tree size, columns and rounds that validate best, on the test rows.

    `frame` has typed columns, and `parts` are its training, validation and test rows. Returns the
    metrics and the predictions.
    """
    columns: list[np.ndarray] = []
    categories = []
    for column in frame:
        if column.dtype in (pl.String, pl.Categorical):
            categories.append(len(columns))
            column = column.cast(pl.String).rank("dense")
        numbers = column if column.dtype == pl.Array else column.to_physical().cast(pl.Float32)
        columns.extend(numbers.to_numpy().reshape(len(frame), -1).T)
    examples = Examples.of(np.column_stack(columns), labels, weights)
    training, validation, test = map(examples.take, parts)
    grid = [TreeSettings(leaves, 0.1, 2000) for leaves in (127, 511)]
    if len(training.labels) <= LARGE_ROWS:
        grid = [TreeSettings(n, 0.05, 2000, share) for n in (7, 31, 127) for share in (0.5, 1)]
    fits = (
        fit_trees(target.outputs, training, validation, settings, seed, threads, categories)
        for settings in grid
    )
    trees, _ = min(fits, key=lambda fit: min(fit[1]))
    return _test(target, trees, test, threads)


def _test(
    target: Target, trees: "Booster", test: Examples, threads: int
) -> tuple[dict[str, float], np.ndarray]:
    unchanged = Calibration.unchanged(target)
    scores = np.asarray(trees.predict(test.rows, raw_score=True, num_threads=threads))
    predictions = unchanged.apply(as_outputs(scores, target.outputs))
    return metrics.score(target, unchanged, predictions, test.labels, test.weights), predictions


def alone(
    target: Target, known: Examples, test: Examples, seed: int, most_rows: int
) -> dict[str, float]:
    """The test metrics of one quick model, fitted on at most `most_rows` of the `known` rows.

    A tenth of them decides when to stop.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(known.weights))[:most_rows]
    stopping, fitting = np.split(rows, [int(_STOPPING_SHARE * len(rows))])
    if not len(stopping) or np.ptp(known.labels[fitting]) == 0:
        weights = known.weights if len(rows) else None
        return metrics.constant_guess(target, known.labels, test.labels, weights, test.weights)
    trees_per_round = target.outputs if target.outputs > 2 else 1
    rounds = int(np.clip(most_rows / _ROWS_PER_TREE / trees_per_round, 5, 500))
    settings = TreeSettings(31, float(np.clip(10 / rounds, 0.1, 0.3)), rounds)
    trees, _ = fit_trees(target.outputs, known.take(fitting), known.take(stopping), settings, seed)
    return _test(target, trees, test, 1)[0]
