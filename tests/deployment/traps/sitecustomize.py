"""Makes a daemon signal itself at an exact point of a job, which no outside timer could hit.

Python imports this at start-up when its folder is on PYTHONPATH. A trap is a file named after a
process id, holding a stage, how many sends of that stage to let through, and a signal.
"""

import os
import signal
import threading
from collections import Counter
from pathlib import Path

from vfl.server.relay import Relay
from vfl.transport.link import Link

_TRAPS = Path(os.environ["VFL_TEST_TRAPS"])
_passed = Counter()


def _pass(stage):
    trap = _TRAPS / str(os.getpid())
    try:
        wanted, sends, number = map(int, trap.read_text().split())
    except FileNotFoundError:
        return
    _passed[stage] += 1
    if stage == wanted and _passed[stage] > sends:
        trap.unlink(missing_ok=True)
        _passed.clear()
        signal.pthread_kill(threading.get_ident(), number)


def _send_each(link, *arguments, send_each=Link.send_each):
    if link.seat:
        _pass(link.stage)
    send_each(link, *arguments)


def _route(relay, sender, frames, route=Relay.route):
    if frames:
        _pass(frames[0].stage)
    route(relay, sender, frames)


def _enter(link, stage, enter=Link.enter):
    enter(link, stage)
    _pass(stage)


Link.send_each, Link.enter, Relay.route = _send_each, _enter, _route
