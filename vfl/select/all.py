"""Every training row: plain SplitNN."""

import numpy as np

from vfl.select.base import HolderView, OwnerView, Selection


def at_owner(view: OwnerView) -> Selection:
    return Selection(np.arange(view.rows))


def at_holder(view: HolderView) -> Selection:
    return Selection(np.arange(len(view.train)))
