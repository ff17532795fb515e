"""No rows, and so no SplitNN: the bottom models stay as they start."""

import numpy as np

from vfl.select.base import HolderView, OwnerView, Selection


def at_owner(view: OwnerView) -> Selection:
    return Selection(np.arange(0))


def at_holder(view: HolderView) -> Selection:
    return Selection(np.arange(0))
