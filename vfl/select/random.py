"""A fixed, uniform sample."""

import numpy as np

from vfl.select.base import HolderView, OwnerView, Selection, announce, announced


def at_owner(view: OwnerView) -> Selection:
    rows = np.sort(view.rng.choice(view.rows, view.size, replace=False))
    announce(view, rows)
    return Selection(rows)


def at_holder(view: HolderView) -> Selection:
    return Selection(announced(view))
