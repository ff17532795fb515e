"""The label owner's own columns take a seat like any client's, and run beside it in a thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from vfl.train.modules import torch_threads
from vfl.transport.link import Link

T = TypeVar("T")
H = TypeVar("H")


def beside(
    link: Link, lead: Callable[[], T], hold: Callable[[Link], H] | None
) -> tuple[T, H | None]:
    """Run `lead` here and `hold` at the seat of the own columns. A failure of one ends both."""
    if hold is None:
        return lead(), None
    session = link.session

    def end_on_failure(done: Future[H]) -> None:
        if failure := done.exception():
            session.abort(failure)

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(torch_threads(1)(hold), Link(session, session.own_columns))
        holding.add_done_callback(end_on_failure)
        try:
            result = lead()
        except BaseException as failure:
            session.abort(failure)
            raise
        return result, holding.result()
