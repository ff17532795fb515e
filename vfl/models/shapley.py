"""Shapley values: each player's gain to a coalition, averaged over the orders in which all join."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

_EXACT_PLAYERS = 6
_MOST_ORDERS = 17  # beyond that many players, each also reversed


@dataclass(frozen=True)
class Coalitions:
    """`weights @ values` are the Shapley values, given a value for each of `members`.

    They add up to the value of all players less that of none, also where only some orders count.
    """

    members: np.ndarray  # bool [coalitions, players]; first none, then all, then all but each
    weights: np.ndarray  # [players, coalitions]
    all_but: np.ndarray  # the coalition that lacks only each player

    def best_within(self, values: np.ndarray) -> np.ndarray:
        """For each coalition, the highest of `values` among it and those that it contains."""
        contains = ~(~self.members @ self.members.T)
        return np.where(contains, values, -np.inf).max(axis=1)


@cache
def coalitions(players: int) -> Coalitions:
    if players <= _EXACT_PLAYERS:
        orders = list(itertools.permutations(range(players)))
    else:
        # Whoever comes first gains most, so the players take turns at each place (a Williams
        # design). An order with its reverse is exact for a game in which only pairs interact.
        zigzag = [(place + 1) // 2 * (-1) ** place for place in range(players)]
        firsts = range(0, players, math.ceil(players / _MOST_ORDERS))
        orders = [tuple((first + step) % players for step in zigzag) for first in firsts]
        orders += [order[::-1] for order in orders]
    everyone = frozenset(range(players))
    number = {frozenset[int](): 0, everyone: 1}
    all_but = [number.setdefault(everyone - {one}, len(number)) for one in range(players)]
    steps = [
        [number.setdefault(frozenset(order[:size]), len(number)) for size in range(players + 1)]
        for order in orders
    ]
    weights = np.zeros((players, len(number)))
    for order, step in zip(orders, steps, strict=True):
        weights[order, step[1:]] += 1 / len(orders)
        weights[order, step[:-1]] -= 1 / len(orders)
    members = np.array([[one in group for one in range(players)] for group in number])
    return Coalitions(members, weights, np.array(all_but))
