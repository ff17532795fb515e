"""Queues `Predict` calls for serving sessions, which are opened on demand and kept open.

A queue outlives its sessions. When a party has new rows, a second session opens in the background,
and takes over the queue once it is ready.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from vfl.data.request_rows import Row
from vfl.errors import RefusedError, UnavailableError, VflError, as_vfl_error
from vfl.label_owner.monitoring import ScoreStability
from vfl.label_owner.partial import clients_at_fault, without_failing_clients
from vfl.storage.manifest import Manifest
from vfl.transport.remote import Remote, job_message
from vfl.wire.federation_pb2 import Job
from vfl.wire.serving_pb2 import PredictReply

MAX_SESSIONS = 8  # each may hold every party's table in memory
RETRY_SECONDS = 1.0  # calls meanwhile are told why the last session could not be opened
# While calls are answered in some other way, the pause grows with the outage, up to tenfold.
BACKGROUND_RETRY_SECONDS = 3.0
FORGET_SECONDS = 900.0  # a queue without a session or calls
# A call with an unknown id may wait for new rows. These limit how long, how often and how many.
POSTPONE_SECONDS, MAX_POSTPONEMENTS, MAX_POSTPONED = 10.0, 3, 16
GATHER_SECONDS = 0.003  # how long a query waits for one more of the callers that it expects


@dataclass(eq=False)
class Call:
    ids: list[str | None]
    rows: Sequence[Row]  # the label owner's columns for each id; none to use its table
    allow_partial: bool
    deadline: float
    explain: bool = False
    started: float = field(default_factory=time.monotonic)
    reply: Future[PredictReply] = field(default_factory=Future)
    interrupted: bool = False  # by the end of a session
    postponements: int = 0
    postponed_until: float = 0


class RequestQueue:
    """The calls for one version, data set and choice of clients."""

    def __init__(
        self, manifest: Manifest, settings: dict[str, object], connect: Callable[[], Remote]
    ) -> None:
        self.answering: str | None = None  # the ids of the sessions' jobs
        self.opening: str | None = None
        self.last_call = time.monotonic()
        self.stability: ScoreStability | None = None
        self._manifest, self._connect = manifest, connect
        self._scoring = manifest.scoring(settings)
        self._error: VflError | None = None  # why the last session could not be opened
        self._failed_at = self._failing_since = 0.0
        self._silent: dict[str, Sequence[str]] = {}  # clients, by job
        self._calls: list[Call] = []
        self._callers = 0  # the most calls at one time, since the last query began
        self._changed = threading.Condition()

    @property
    def has_session(self) -> bool:
        return bool(self.answering or self.opening)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def ask(self, call: Call) -> PredictReply:
        with self._changed:
            self.last_call = time.monotonic()
            if not self.answering:
                # Such a call does not wait to see whether a client is back.
                moves_on = call.allow_partial and self._is_client_at_fault()
                self._open(self._background_pause() if moves_on else RETRY_SECONDS)
                if self._error and (moves_on or not self.opening):
                    raise _copy(self._error)
            if call.allow_partial and (silence := self._silence()):
                raise silence
            self._calls.append(call)
            self._callers = max(self._callers, len(self._calls))
            self._changed.notify_all()
        try:
            return call.reply.result(call.deadline - time.monotonic())
        except TimeoutError:
            raise TimeoutError(self._silence() or "the parties did not answer in time") from None
        finally:
            with self._changed:
                if call in self._calls:
                    self._calls.remove(call)

    def waiting(self, seconds: float) -> list[Call]:
        """The calls to answer in one query, or none after so many seconds.

        A query costs hardly more for many ids than for one. So where calls have just overlapped,
        it waits for as many again, for as long as they keep coming.
        """

        def due() -> list[Call]:
            return [call for call in self._calls if call.postponed_until < time.monotonic()]

        with self._changed:
            if self._changed.wait_for(due, seconds):
                for _ in range(self._callers - len(self._calls)):
                    if len(self._calls) >= self._callers or not self._changed.wait(GATHER_SECONDS):
                        break
            self._callers = len(self._calls)
            return due()

    def answer(self, call: Call, reply: PredictReply | VflError) -> None:
        with self._changed:
            if call not in self._calls:  # its caller has given up, or another session was first
                return
            self._calls.remove(call)
            if isinstance(reply, VflError):
                call.reply.set_exception(_copy(reply))
            else:
                call.reply.set_result(reply)

    def postpone(self, call: Call, job_id: str) -> bool:
        """Keep the call for the session that will replace this one, if the limits allow it."""
        now = time.monotonic()
        until = call.started + min(POSTPONE_SECONDS, (call.deadline - call.started) / 2)
        with self._changed:
            if job_id != self.answering:  # it has just taken over
                return True
            postponed = sum(other.postponed_until > now for other in self._calls)
            if now > until or call.postponements >= MAX_POSTPONEMENTS or postponed >= MAX_POSTPONED:
                return False
            call.postponements, call.postponed_until = call.postponements + 1, until
            return True

    def resume_postponed(self) -> None:
        with self._changed:
            for call in self._calls:
                call.postponed_until = 0
            self._changed.notify_all()

    def replace_session(self, job_id: str) -> None:
        with self._changed:
            if job_id == self.answering:
                self._open(self._background_pause())

    def take_over(self, job_id: str) -> None:
        """The session that was opening is ready."""
        with self._changed:
            if job_id == self.opening:
                self.answering, self.opening, self._error = job_id, None, None
                self.resume_postponed()

    def session_ended(self, job_id: str, error: VflError) -> None:
        with self._changed:
            if job_id == self.answering:
                self.answering = None
                # A party may have restarted or been revoked. The next session finds out which.
                passing = isinstance(error, UnavailableError | RefusedError)
                self._fail([call for call in self._calls if call.interrupted or not passing], error)
                for call in self._calls:
                    call.interrupted = True
                if self._calls:
                    self._open(0)
            elif job_id == self.opening:
                self._failed_at = time.monotonic()
                self._failing_since = self._failing_since if self._error else self._failed_at
                self.opening, self._error = None, error
                if not self.answering:
                    self._fail(self._calls, error)
                self.resume_postponed()

    def end_idle_sessions(self) -> None:
        with self._changed:
            if not self._calls:
                self.answering = self.opening = None

    def close(self, error: VflError) -> None:
        with self._changed:
            self.answering = self.opening = None
            self._fail(self._calls, error)

    def _fail(self, calls: Iterable[Call], error: VflError) -> None:
        for call in list(calls):
            self.answer(call, error)

    def _is_client_at_fault(self) -> bool:
        return bool(self._error and clients_at_fault(self._error, self._manifest.clients))

    def _silence(self) -> UnavailableError | None:
        silent = self._silent.get(self.answering or self.opening or "")
        return UnavailableError(f"{', '.join(silent)}: does not answer") if silent else None

    def _note_silent(self, job_id: str, clients: Sequence[str]) -> None:
        with self._changed:
            self._silent[job_id] = clients
            if silence := self._silence():
                self._fail((call for call in self._calls if call.allow_partial), silence)

    def _background_pause(self) -> float:
        outage = self._failed_at - self._failing_since
        return min(max(outage / 20, BACKGROUND_RETRY_SECONDS), 10 * BACKGROUND_RETRY_SECONDS)

    def _open(self, pause: float) -> None:
        """Unless a session is opening, or one failed to within the last `pause` seconds."""
        if self.opening or (self._error and time.monotonic() - self._failed_at < pause):
            return
        job = job_message(self._scoring, Job.SERVING, self._manifest.model, self._manifest.version)
        self.opening = job.id
        threading.Thread(target=self._run_session, args=[job], daemon=True).start()

    def _run_session(self, job: Job) -> None:
        """Submit the session's job, and follow it to its end."""
        error: VflError = UnavailableError("the serving session has ended")
        try:
            with self._connect() as remote:
                remote.submit(job)
                remote.follow(job.id, lambda s: self._note_silent(job.id, s.silent), patience=0)
        except Exception as failure:
            error = as_vfl_error(failure)
        self.session_ended(job.id, error)
        self._silent.pop(job.id, None)


class RequestQueues:
    def __init__(self, connect: Callable[[], Remote]) -> None:
        self._connect = connect
        self._manifest = lru_cache(64)(Manifest.read)  # a version never changes
        self._queues: dict[tuple[Path, str, frozenset[str], bool], RequestQueue] = {}
        self._error: VflError | None = None
        self._lock = threading.Lock()

    def ask(self, model: Path, dataset: str, without: Iterable[str], call: Call) -> PredictReply:
        def attempt(left_out: frozenset[str]) -> PredictReply:
            return self._queue(model, dataset, left_out, call.explain).ask(
                replace(call, reply=Future())
            )

        clients = self._manifest(model).clients
        return without_failing_clients(attempt, clients, without, call.allow_partial)

    def retire(self, model: Path) -> None:
        """End this version's sessions as soon as they are idle, unless it is called again."""
        with self._lock:
            for (version, *_), queue in self._queues.items():
                if version == model:
                    queue.last_call = -math.inf

    def of_job(self, job_id: str) -> RequestQueue | None:
        with self._lock:
            return next((q for q in self._queues.values() if q.opening == job_id), None)

    def close(self, error: VflError) -> None:
        with self._lock:
            self._error = error
            for queue in self._queues.values():
                queue.close(error)

    def _queue(
        self, model: Path, dataset: str, without: frozenset[str], explain: bool
    ) -> RequestQueue:
        key = model, dataset, without, explain
        with self._lock:
            if self._error:
                raise _copy(self._error)
            if (queue := self._queues.get(key)) and queue.has_session:
                return queue
            if queue is None:
                settings = {"without": sorted(without), "explain": explain}
                settings |= {"dataset": dataset} if dataset else {}
                queue = RequestQueue(self._manifest(model), settings, self._connect)
            self._make_room()
            self._queues[key] = queue
            return queue

    def _make_room(self) -> None:
        """Close the session that was used longest ago, if there are too many."""
        recently = time.monotonic() - FORGET_SECONDS
        self._queues = {
            key: queue
            for key, queue in self._queues.items()
            if queue.has_session or queue.last_call > recently
        }
        in_use = [queue for queue in self._queues.values() if queue.has_session]
        if len(in_use) >= MAX_SESSIONS:
            if not (idle := [queue for queue in in_use if not queue.has_calls]):
                raise RefusedError(f"at most {MAX_SESSIONS} models are served at a time")
            min(idle, key=lambda queue: queue.last_call).end_idle_sessions()


def _copy(error: VflError) -> VflError:
    """For one thread to raise."""
    return type(error)(error.cause)
