"""Predictions from boosted trees that LightGBM has fitted, equal to its own but much faster.

Walking a row down a tree mispredicts a branch at every other node. So for many rows each value is
first replaced by its rank among its column's thresholds, which fits into a byte. Then every node,
from the leaves up, chooses between its children's leaves for a whole block of rows at once.
"""

import re
from typing import NamedTuple

import numpy as np

from vfl.errors import StorageError
from vfl.maths.kernels import in_threads, kernel

MOST_LEAVES = 256  # of a tree; a column has fewer thresholds than this too
_BLOCK_ROWS = 256
_FEW_ROWS = 8  # up to so many are quicker to walk down the trees


class _Nodes(NamedTuple):
    """The splits of tree t are `starts[t] : starts[t + 1]`, each after its parent.

    A child is the number of a leaf, or MOST_LEAVES plus that of a split in the same tree.
    """

    starts: np.ndarray  # int64 [trees + 1]
    columns: np.ndarray  # int64 [splits]
    ranks: np.ndarray  # uint8 [splits]; a row goes left if its own rank is no greater
    children: np.ndarray  # int64 [splits, 2]
    values: np.ndarray  # float64 [trees, the most leaves]
    thresholds: np.ndarray  # float64 [width, MOST_LEAVES], ascending and padded with infinity


class Trees:
    """`text` is LightGBM's own format, which holds numbers and no code. No split is by category."""

    def __init__(self, text: str, width: int, classes: int) -> None:
        try:
            self._nodes = _parse(text, width)
        except (ValueError, IndexError, OverflowError) as error:
            raise StorageError("the saved trees cannot be read", str(error)) from error
        self.text, self._classes = text, classes

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """Logits or values, float32 [n, outputs], for finite float32 rows [n, width]."""
        rows, nodes = np.ascontiguousarray(rows), self._nodes
        if rows.shape[1:] != nodes.thresholds.shape[:1]:  # the kernels check no index
            raise ValueError(f"these trees take rows of {len(nodes.thresholds)} columns")
        sums = np.zeros((len(rows), self._classes if self._classes > 2 else 1))

        def add_blocks(first: int, last: int) -> None:
            some = slice(first * _BLOCK_ROWS, last * _BLOCK_ROWS)
            _add_by_blocks(rows[some], *nodes, sums[some])

        if len(rows) <= _FEW_ROWS:
            _add_by_walking(rows, *nodes, sums)
        else:
            in_threads(add_blocks, np.full(-(-len(rows) // _BLOCK_ROWS), 32 * len(nodes.ranks)))
        return as_outputs(sums, self._classes)


def as_outputs(scores: np.ndarray, classes: int) -> np.ndarray:
    """LightGBM's raw scores as float32 [n, outputs]. For two classes it has only one."""
    scores = scores.astype(np.float32).reshape(-1, classes if classes > 2 else 1)
    return scores * np.array([-0.5, 0.5], np.float32) if classes == 2 else scores


def _parse(text: str, width: int) -> _Nodes:
    def lines(name: str, kind: type) -> list[np.ndarray]:
        return [np.array(line.split(), kind) for line in re.findall(f"\n{name}=(.*)", text)]

    leaves = lines("leaf_value", float)
    values = np.zeros((len(leaves), max(map(len, leaves))))
    for row, own in zip(values, leaves, strict=True):
        row[: len(own)] = own
    splits = np.array([len(own) - 1 for own in leaves])
    columns, left, right, cuts = (
        np.concatenate(lines(name, float if name == "threshold" else int))
        for name in ("split_feature", "left_child", "right_child", "threshold")
    )
    starts, children = np.append(0, splits.cumsum()), np.column_stack([left, right])

    # The kernels check no index.
    tree = np.repeat(np.arange(len(splits)), splits)[:, None]
    place, count = np.arange(len(tree))[:, None] - starts[tree], splits[tree]
    valid = np.where(children < 0, ~children <= count, (place < children) & (children < count))
    whole = len(columns) == len(cuts) == len(children) == len(tree) and "\nend of trees" in text
    fits = values.shape[1] <= MOST_LEAVES and np.isin(columns, range(width)).all()
    if not (whole and fits and valid.all()):
        raise ValueError("their nodes do not fit together")

    thresholds, ranks = np.full((width, MOST_LEAVES), np.inf), np.empty(len(cuts), np.uint8)
    for column, row in enumerate(thresholds):
        distinct, ranks[columns == column] = np.unique(cuts[columns == column], return_inverse=True)
        row[:-1][: len(distinct)] = distinct
    children = np.where(children < 0, ~children, children + MOST_LEAVES)
    return _Nodes(starts, columns, ranks, children, values, thresholds)


@kernel
def _add_by_walking(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    ranks: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    thresholds: np.ndarray,
    sums: np.ndarray,
) -> None:
    for tree in range(len(values)):
        for row in range(len(rows)):
            node = MOST_LEAVES if starts[tree] < starts[tree + 1] else 0
            while node >= MOST_LEAVES:
                split = starts[tree] + node - MOST_LEAVES
                column = columns[split]
                node = children[split, int(rows[row, column] > thresholds[column, ranks[split]])]
            sums[row, tree % sums.shape[1]] += values[tree, node]


@kernel
def _add_by_blocks(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    ranks: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    thresholds: np.ndarray,
    sums: np.ndarray,
) -> None:
    row_ranks = np.zeros((rows.shape[1], _BLOCK_ROWS), np.uint8)
    reached = np.zeros((2 * MOST_LEAVES, _BLOCK_ROWS), np.uint8)  # each row's leaf, from each node
    for leaf in range(MOST_LEAVES):
        reached[leaf] = leaf
    for first in range(0, len(rows), _BLOCK_ROWS):
        count = min(len(rows) - first, _BLOCK_ROWS)
        for column in range(rows.shape[1]):
            cuts = thresholds[column]
            for row in range(count):
                rank = 0
                for bit in range(7, -1, -1):  # a binary search without branches
                    rank += (rows[first + row, column] > cuts[rank + (1 << bit) - 1]) << bit
                row_ranks[column, row] = rank
        totals = np.zeros((sums.shape[1], count))
        for tree in range(len(values)):
            for split in range(starts[tree + 1] - 1, starts[tree] - 1, -1):
                own, limit = row_ranks[columns[split]], ranks[split]
                left, right = reached[children[split, 0]], reached[children[split, 1]]
                chosen = reached[MOST_LEAVES + split - starts[tree]]
                for row in range(_BLOCK_ROWS):
                    if_left, if_right = left[row], right[row]
                    chosen[row] = if_left if own[row] <= limit else if_right
            leaves = reached[MOST_LEAVES if starts[tree] < starts[tree + 1] else 0]
            total, worth = totals[tree % len(totals)], values[tree]
            for row in range(count):
                total[row] += worth[leaves[row]]
        for row in range(count):
            for output in range(len(totals)):
                sums[first + row, output] = totals[output, row]
