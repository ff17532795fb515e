"""Starts a session whenever a job's parties are all there, and ends it when one is not.

Everything here runs on the event loop, so nothing needs a lock.
"""

import asyncio
import itertools
import logging
import threading
import time

from vfl.config.party import ServerConfig
from vfl.errors import ExitCode, RefusedError, UnavailableError, VflError, as_vfl_error, error_for
from vfl.logs import printable
from vfl.server import duties
from vfl.server.line import Line
from vfl.server.meter import Meter
from vfl.server.queue import Queue
from vfl.server.relay import Relay
from vfl.storage.state import State
from vfl.transport.credentials import Credentials
from vfl.transport.link import Link
from vfl.transport.remote import ENDED
from vfl.transport.session import OWNER, SERVER, Session
from vfl.wire.federation_pb2 import Downstream, Job, Outcome, Start, Upstream
from vfl.wire.jobs_pb2 import JobStatus, Tally

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0


class Scheduler:
    def __init__(self, config: ServerConfig, credentials: Credentials, queue: Queue) -> None:
        self.lines: dict[str, Line] = {}
        self._config, self._credentials, self._queue = config, credentials, queue
        self._state = State(config.state)
        self._relays: dict[int, Relay] = {}
        self._numbers = itertools.count(1)
        self._missing_since: dict[str, float] = {}

    def join(self, line: Line) -> None:
        if earlier := self.lines.get(line.name):
            self.leave(earlier, RefusedError(f"another process has connected as {line.name}"))
        self.lines[line.name] = line
        line.send(Downstream())
        log.info("%s connected", line.name)
        self.schedule()

    def leave(self, line: Line, reason: VflError) -> None:
        if self.lines.get(line.name) is not line:
            return
        del self.lines[line.name]
        line.send(reason)
        log.warning("%s left: %s", line.name, reason.cause)
        for relay in [relay for relay in self._relays.values() if line in relay.seats]:
            self._end(relay, JobStatus.WAITING, _missing([line.name]))
        self.schedule()

    def receive(self, line: Line, message: Upstream) -> None:
        relay = self._relays.get(message.session)
        if relay and line in relay.seats:  # else it is late news of a session that has ended
            self._handle(relay, relay.seats[line], message)

    def cancel(self, job_id: str, by: str) -> JobStatus:
        status = self._queue.find(job_id)
        outcome = Outcome(code=ExitCode.CANCELLED, cause=f"{by} cancelled the job")
        for relay in [r for r in self._relays.values() if r.session.start.job.id == job_id]:
            self._end(relay, JobStatus.CANCELLED, outcome)
        if status.state not in ENDED:
            self._missing_since.pop(job_id, None)
            self._queue.update(status, JobStatus.CANCELLED, outcome)
        self.schedule()
        return status

    def schedule(self) -> None:
        """Start what can start: one training and one scoring job at a time, oldest first."""
        for status in list(self._queue.open.values()):
            if status.state not in (JobStatus.QUEUED, JobStatus.WAITING):
                continue
            job, roster = status.job, self._credentials.roster
            names = [*roster.named("label_owner"), *job.clients]
            kinds = {relay.session.start.job.kind for relay in self._relays.values()}
            if missing := [name for name in names if name not in self.lines]:
                since = self._missing_since.setdefault(job.id, time.monotonic())
                patient = time.monotonic() - since < self._config.patience
                state = JobStatus.WAITING if patient else JobStatus.FAILED
                self._queue.update(status, state, _missing(missing))
            elif job.kind in kinds and job.kind != Job.SERVING:
                self._queue.update(status, JobStatus.QUEUED, Outcome())
            else:
                self._start(status, names)
            if status.state != JobStatus.WAITING:
                self._missing_since.pop(job.id, None)

    def tick(self) -> None:
        for line in list(self.lines.values()):
            try:
                self._credentials.verify(line.certificate)
            except RefusedError as refusal:
                self.leave(line, refusal)
        for relay in list(self._relays.values()):
            quiet, session = time.monotonic() - relay.last_activity, relay.session
            if quiet > session.start.job.timeout:
                slow = {SERVER, *relay.lines} - relay.waiting - relay.finished or {OWNER}
                names = ", ".join(session.name_at(seat) for seat in sorted(slow))
                cause = f"{names}: silent for {quiet:.0f} s, which is over the job's timeout"
                self._end(relay, JobStatus.FAILED, Outcome(code=ExitCode.UNAVAILABLE, cause=cause))
            elif quiet < 2 * TICK_SECONDS:
                session.touch()
                relay.tell_all(Downstream(session=session.number, heartbeat=True))
        self.schedule()

    def stop(self) -> None:
        """End all sessions. Their jobs go on when the server is back."""
        for relay in list(self._relays.values()):
            self._end(relay, JobStatus.WAITING, _missing([self._credentials.me.name]))
        for line in self.lines.values():
            line.send(UnavailableError("the server is shutting down"))
        self.lines.clear()

    def _start(self, status: JobStatus, names: list[str]) -> None:
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        parties = [self._credentials.me.name, *names]
        start = Start(job=status.job, parties=parties, submitter=status.submitter)

        def post(message: Upstream) -> None:
            if session.error is None:
                loop.call_soon_threadsafe(self._handle, relay, SERVER, message)

        async def tally() -> Tally:
            return relay.meter.tally()

        def work() -> None:
            outcome = Outcome()
            try:
                ask = asyncio.run_coroutine_threadsafe
                duties.perform(
                    Link(session, SERVER), self._state, lambda: ask(tally(), loop).result(60)
                )
            except Exception as failure:
                error = as_vfl_error(failure)
                if session.error is None:
                    log.error("job %s: %s", start.job.id, error, exc_info=error is not failure)
                outcome = Outcome(code=error.code, cause=error.cause)
            if not loop.is_closed():
                ended = Upstream(session=number, outcome=outcome)
                loop.call_soon_threadsafe(self._handle, relay, SERVER, ended)

        session = Session(number, start, post)
        relay = Relay(session, [self.lines[name] for name in names], Meter(status.tally))
        self._relays[number] = relay
        status.attempts += 1
        status.ClearField("progress")
        self._queue.update(status, JobStatus.RUNNING, Outcome())
        relay.tell_all(Downstream(session=number, start=start))
        threading.Thread(target=work, name=f"job {start.job.id}", daemon=True).start()

    def _handle(self, relay: Relay, seat: int, message: Upstream) -> None:
        if relay.session.number not in self._relays:
            return
        news = message.WhichOneof("news")
        if news == "waiting":
            relay.waiting.add(seat)
            return
        relay.acted(seat)
        try:
            relay.route(seat, message.frames)
        except VflError as error:
            self._conclude(relay, seat, Outcome(code=error.code, cause=error.cause))
            return
        if news == "outcome":
            self._conclude(relay, seat, message.outcome)
        elif news == "progress":
            status = self._queue.open[relay.session.start.job.id]
            if leads := seat == OWNER and message.progress.leads:
                relay.meter.enter(message.progress.stage)
            # The label owner leads; others can only add detail to its stage, as in encoding.
            ahead = message.progress.fraction > status.progress.fraction
            if leads or (message.progress.stage == status.progress.stage and ahead):
                status.progress.CopyFrom(message.progress)
                self._queue.announce()

    def _conclude(self, relay: Relay, seat: int, outcome: Outcome) -> None:
        relay.finished.add(seat)
        if outcome.code:
            cause = f"{relay.session.name_at(seat)}: {printable(outcome.cause)}"
            self._end(relay, JobStatus.FAILED, Outcome(code=outcome.code, cause=cause))
        elif len(relay.finished) > len(relay.lines):
            self._end(relay, JobStatus.SUCCEEDED, Outcome())
        self.schedule()

    def _end(self, relay: Relay, state: JobStatus.State, outcome: Outcome) -> None:
        session = relay.session
        del self._relays[session.number]
        session.abort(error_for(outcome.code, outcome.cause))
        relay.tell_all(Downstream(session=session.number, outcome=outcome))
        status = self._queue.open[session.start.job.id]
        status.tally.CopyFrom(relay.meter.tally())
        if state == JobStatus.SUCCEEDED:
            self._state.forget_checkpoints(status.job.id)
        self._queue.update(status, state, outcome)


def _missing(names: list[str]) -> Outcome:
    return Outcome(code=ExitCode.UNAVAILABLE, cause=f"{', '.join(names)}: not connected")
