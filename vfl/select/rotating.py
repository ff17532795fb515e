"""Fresh rows in each epoch: the bytes of a fixed subset, though in time it touches every row.

Every row is selected, and the training plan takes `size` of them in each epoch.
"""

from vfl.select.all import at_holder, at_owner

__all__ = ["at_holder", "at_owner"]
