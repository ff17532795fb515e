"""How calls are gathered into queries."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests.support import wait_until
from vfl.label_owner import request_queue
from vfl.label_owner.request_queue import Call, RequestQueue
from vfl.wire.serving_pb2 import PredictReply


@pytest.fixture
def queue():
    queue = RequestQueue(Mock(), {}, Mock())
    queue.answering = "job"
    return queue


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def call(queue, pool):
    one = Call(["a"], [], allow_partial=False, deadline=time.monotonic() + 20)
    pool.submit(queue.ask, one)
    wait_until(lambda: one in queue._calls)
    return one


def answer(queue, calls):
    for one in calls:
        queue.answer(one, PredictReply())


def test_a_lone_caller_never_waits_and_overlapping_ones_share_a_query(queue, pool, monkeypatch):
    monkeypatch.setattr(request_queue, "GATHER_SECONDS", 15)
    for _ in range(2):
        first = call(queue, pool)
        assert pool.submit(queue.waiting, 1).result(5) == [first]
        answer(queue, [first])

    first = call(queue, pool)
    assert queue.waiting(1) == [first]
    late = call(queue, pool)  # while the first is being answered
    answer(queue, [first])
    query = pool.submit(queue.waiting, 1)
    with pytest.raises(TimeoutError):
        query.result(0.1)
    again = call(queue, pool)
    assert query.result(5) == [late, again]
    answer(queue, [late, again])


def test_a_caller_that_does_not_return_is_waited_for_once(queue, pool, monkeypatch):
    both = [call(queue, pool), call(queue, pool)]
    assert queue.waiting(1) == both
    answer(queue, both)
    for patience in (0.01, 15):
        monkeypatch.setattr(request_queue, "GATHER_SECONDS", patience)
        last = call(queue, pool)
        assert pool.submit(queue.waiting, 1).result(5) == [last]
        answer(queue, [last])


def test_callers_that_keep_giving_up_do_not_hold_a_query_back(queue, pool, monkeypatch):
    monkeypatch.setattr(request_queue, "GATHER_SECONDS", 15)
    three = [call(queue, pool) for _ in range(3)]
    assert queue.waiting(1) == three
    answer(queue, three)
    patient = call(queue, pool)
    query = pool.submit(queue.waiting, 1)

    def has_begun():
        with pytest.raises(TimeoutError):
            queue.ask(Call(["b"], [], allow_partial=False, deadline=time.monotonic()))
        return query.done()

    wait_until(has_begun, 5)
    assert patient in query.result()
    answer(queue, [patient])
