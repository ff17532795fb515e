"""Imports the daemons once and forks them, since importing torch takes each process seconds.

Requests arrive on standard input and events leave on standard output, as JSON lines. A fork is safe
only in a process with one thread, so the libraries are kept from starting theirs until after it.
Where that cannot be done, each daemon is a new interpreter instead. The daemons die with this
process, and it ends when its input closes, as happens when the launching process dies.
"""

import gc
import importlib.util
import json
import os
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from vfl.errors import as_vfl_error

_EVENTS = os.dup(1)
_SHARED_MODULES = (
    "vfl.local.process",
    "vfl.client.daemon",
    "vfl.label_owner.daemon",
    "vfl.server.daemon",
    "vfl.train.split_model",
)
# Only the label owner imports these, and not in every job. So they are shared from the second run.
_LATE_MODULES = ("scipy.optimize", "lightgbm")
# Libraries read these as they load.
_NO_THREADS = {
    "OPENBLAS_NUM_THREADS": "1",  # each daemon then sets its own number
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # pyarrow's allocator
    # polars' allocator, with the delays that polars would choose
    "_RJEM_MALLOC_CONF": "background_thread:false,dirty_decay_ms:500,muzzy_decay_ms:1000",
}
_POLARS_START = "__register_startup_deps"


def _send_event(request_id: int, **event: Any) -> None:
    os.write(_EVENTS, json.dumps({"request_id": request_id, **event}).encode() + b"\n")


def _die_with_parent(parent_pipe: int) -> None:
    os.read(parent_pipe, 1)
    os._exit(1)


def _become_daemon(
    request: dict[str, Any], parent_pipe: int, start_libraries: Callable[[], None] = lambda: None
) -> NoReturn:
    request_id, code = request["request_id"], 0
    try:
        log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        threading.Thread(target=_die_with_parent, args=[parent_pipe], daemon=True).start()
        start_libraries()
        from vfl.local.process import serve

        sys.path[:] = request["path"]
        config = Path(request["config"])
        serve(request["role"], config, lambda port: _send_event(request_id, port=port))
    except BaseException as failure:
        error = as_vfl_error(failure)
        traceback.print_exc()
        _send_event(request_id, error=str(error))
        code = error.code
    finally:
        os._exit(code)


def _import_polars() -> Callable[[], None] | None:
    """Import polars, but hold back the call that starts its thread, for which it has no setting.

    Returns that call, or None if this version of polars starts in another way.
    """
    spec = importlib.util.find_spec("polars")
    if not spec or not spec.loader:
        return None
    sys.modules["polars"] = polars = importlib.util.module_from_spec(spec)
    try:
        runtime = importlib.import_module("polars._plr")
        start = getattr(runtime, _POLARS_START)
    except (ImportError, AttributeError):
        return None
    arguments: list[object] = []
    setattr(runtime, _POLARS_START, lambda *given: arguments.extend(given))
    spec.loader.exec_module(polars)
    return lambda: start(*arguments)


@contextmanager
def _loading_for_forks() -> Iterator[None]:
    environment = dict(os.environ)
    os.environ.update(_NO_THREADS)
    gc.disable()  # collections during imports free nothing and take a fifth of the time
    yield
    gc.freeze()
    gc.enable()
    for name in _NO_THREADS:
        del os.environ[name]
    os.environ.update(environment)


def _preload() -> Callable[[], None] | None:
    """Returns what a forked daemon must call first, or None if daemons cannot be forked."""
    with _loading_for_forks():
        if start_libraries := _import_polars():
            from vfl.maths.kernels import load_compiler

            for name in _SHARED_MODULES:
                importlib.import_module(name)
            load_compiler()
    return start_libraries


@cache
def _preload_for_later_runs() -> None:
    with _loading_for_forks():
        for name in _LATE_MODULES:
            importlib.import_module(name)


def _spawn(request: dict[str, Any], parent_pipe: int) -> int:
    command = [sys.executable, "-P", "-m", "vfl.local.zygote", "daemon", json.dumps(request)]
    pipe_as_input = [(os.POSIX_SPAWN_DUP2, parent_pipe, 0)]
    return os.posix_spawn(sys.executable, command, os.environ, file_actions=pipe_as_input)


def main(fork: bool) -> None:
    start_libraries = _preload() if fork else None
    parent_pipe, write_end = os.pipe()
    children: dict[int, int] = {}  # request ids by process id
    with open(0, "rb", buffering=0) as requests:  # unbuffered, so that `select` sees all of it
        try:
            while True:
                while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    _send_event(children.pop(ended[0]), exit=os.waitstatus_to_exitcode(ended[1]))
                if not select.select([requests], [], [], 0.01 if children else None)[0]:
                    continue
                if not (line := requests.readline()):
                    return
                request = json.loads(line)
                if "signal" in request:
                    if request["pid"] in children:  # else the pid may have been reused
                        os.kill(request["pid"], request["signal"])
                    continue
                if start_libraries and request["request_id"] and not children:
                    _preload_for_later_runs()
                if not start_libraries:
                    pid = _spawn(request, parent_pipe)
                elif not (pid := os.fork()):
                    os.close(write_end)
                    _become_daemon(request, parent_pipe, start_libraries)
                children[pid] = request["request_id"]
                _send_event(children[pid], pid=pid)
        finally:
            for pid in children:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


if __name__ == "__main__":
    if sys.argv[1] == "daemon":
        _become_daemon(json.loads(sys.argv[2]), os.dup(0))
    main(fork=sys.argv[1] == "fork")
    os._exit(0)  # unloading torch would only take time
