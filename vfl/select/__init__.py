"""The select stage. A method is one module with `at_owner` and `at_holder`."""

import importlib
from typing import Protocol, cast

from vfl.select.base import HolderView, OwnerView, Selection


class Method(Protocol):
    def at_owner(self, view: OwnerView) -> Selection: ...

    def at_holder(self, view: HolderView) -> Selection: ...


def method_named(name: str) -> Method:
    return cast(Method, importlib.import_module(f"vfl.select.{name}"))
