"""The select stage. A method is one module with `at_owner` and `at_holder`."""

import importlib
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Protocol, cast

import numpy as np

from vfl.config.select import Select
from vfl.errors import ConfigError, ProtocolError
from vfl.select.base import HolderView, OwnerView, Selection

ENTRY_POINTS = "vfl.select"


class Method(Protocol):
    def at_owner(self, view: OwnerView) -> Selection: ...

    def at_holder(self, view: HolderView) -> Selection: ...


def method_of(settings: Select) -> Method:
    """Loading a plug-in runs its code, so the party's policy must have admitted the job."""
    if settings.plugin is None:
        return cast(Method, importlib.import_module(f"vfl.select.{settings.method}"))
    for entry in entry_points(group=ENTRY_POINTS, name=settings.plugin):
        try:
            return cast(Method, entry.load())
        except Exception as error:  # someone else's code can fail in any way
            raise ConfigError(f"the plug-in {entry.name} cannot be loaded", repr(error)) from error
    raise ConfigError(f"it has no plug-in {settings.plugin} installed")


def select_at_owner(view: OwnerView) -> Selection:
    settings = view.job.select
    selection = _checked(method_of(settings).at_owner(view), settings, view.rows)
    count, weights = len(selection.rows), selection.weights
    if weights is None or settings.weights == "equal":
        return replace(selection, weights=np.full(count, view.rows / max(count, 1)))
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights > 0)).all():
        raise ProtocolError("a selection needs one positive weight for each row")
    return selection


def select_at_holder(view: HolderView) -> Selection:
    settings = view.job.select
    return _checked(method_of(settings).at_holder(view), settings, len(view.train))


def _checked(selection: Selection, settings: Select, among: int) -> Selection:
    """Policies judged the job by its size, so no method and no peer may go beyond that."""
    rows, most = selection.rows, among if settings.method == "rotating" else settings.rows(among)
    if not min(most, 1) <= len(rows) <= most:
        raise ProtocolError(f"{len(rows):,} rows were selected, where 1 to {most:,} may be")
    if (np.diff(rows.astype(np.int64), prepend=-1, append=among) <= 0).any():
        raise ProtocolError("the selected rows are not distinct training rows in rising order")
    return Selection(rows, selection.weights) if settings.plugin else selection
