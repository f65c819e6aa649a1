"""MLflow's client, as one that waits out an outage, says so once, and never hangs."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from seqexp.base.garbage import import_quickly
from seqexp.base.messages import log
from seqexp.tracking.faults import StoreLost, reason_of, refusal_in

ENVIRONMENT = {
    # MLflow makes no network call of its own.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # It would retry in silence for minutes. `Client` does that instead. One retry is for a connection gone stale.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
    # It has one limit for all requests, and a server may take long to store an upload. `Client` limits each call.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "3600",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_lock = threading.Lock()
_undo = ExitStack()
_users = 0
"""How many `using_mlflow` blocks are open, in all threads."""
ANSWER_SECONDS = 5.0
"""A call that takes longer counts as an outage, but is still waited for."""
REQUEST_SECONDS = 30.0
"""After so long with no answer, a request's connection may be dead."""
_SLOWEST_BYTES_A_SECOND = 1e5


@contextmanager
def using_mlflow() -> Iterator[Any]:
    """Give the module, with our settings wherever the user has none.

    The last thread to leave takes them back, for the process may be the user's.
    """
    global _users
    try:
        with _lock:
            _users += 1
            if _users == 1:
                _apply_settings()
        import mlflow

        yield mlflow
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _apply_settings() -> None:
    for name in ENVIRONMENT.keys() - os.environ.keys():
        os.environ[name] = ENVIRONMENT[name]
        _undo.callback(os.environ.pop, name, None)
    import_quickly("mlflow")
    # It logs a traceback for each error that it also raises.
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:
        for logger in map(logging.getLogger, ("mlflow", "alembic")):
            _undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)


def in_background(call: Callable[[], Any]) -> Future[Any]:
    """Start `call` in a thread. Not in an executor's, for which Python would wait at exit."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), name="seqexp-store", daemon=True).start()
    return future


class Client:
    """Has the methods of MLflow's `plain` client. They raise only `Refused`, or `StoreLost` after `seconds`."""

    def __init__(self, plain: Any, seconds: float, file: Path | None = None) -> None:
        self.plain, self.seconds, self.file = plain, seconds, file
        self._troubled: set[object] = set()
        self._warned = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self.plain, name)
        return lambda *given, **named: self.call(partial(method, *given, **named))

    def call(self, call: Callable[[], Any], size: int | None = None) -> Any:
        """Repeat `call` until the store answers it. `size` is the bytes of the file that it moves, if any."""
        since: float | None = None

        def note(reason: str) -> None:
            nonlocal since
            since = since or time.monotonic()
            self._troubled.add(call)
            if self.seconds and not self._warned:
                self._warned = True
                log.warning(f"The tracking store takes nothing ({reason}). Trying for {self.seconds:g} s.")
            if time.monotonic() - since >= self.seconds:
                message = f"The tracking store has taken nothing for {self.seconds:g} s: {reason}."
                raise StoreLost(message, reason) from None

        try:
            with using_mlflow():
                while True:
                    attempt = self._attempt(call, size, note)
                    if not isinstance(error := attempt.exception(), Exception):
                        break
                    if refusal := refusal_in(error, self.file):
                        raise refusal from None
                    note(reason_of(error))
                    time.sleep(0.5)
        finally:
            self._troubled.discard(call)
        if since and self._warned and not self._troubled:
            self._warned = False
            log.info("The tracking store is back. Nothing was lost.")
        return attempt.result()

    def _attempt(self, call: Callable[[], Any], size: int | None, note: Callable[[str], None]) -> Future[Any]:
        """Wait for `call` to end. A silent server is asked again, and its first answer counts. A file is sent once."""
        attempts, start = [in_background(call)], time.monotonic()
        while not (done := wait(attempts, 0.2, FIRST_COMPLETED).done):
            waited = time.monotonic() - start
            if waited > ANSWER_SECONDS + (size or 0) / _SLOWEST_BYTES_A_SECOND:
                note("it does not answer")
            overdue = size is None and waited > len(attempts) * REQUEST_SECONDS
            if overdue and self.plain.tracking_uri.startswith(("http", "databricks")):
                attempts.append(in_background(call))
        return done.pop()

    @contextmanager
    def retry_for(self, seconds: float) -> Iterator[None]:
        """Inside, every call gives up sooner, also one that is under way. With 0 it has one try, and no warning."""
        before, self.seconds = self.seconds, min(self.seconds, seconds)
        try:
            yield
        finally:
            self.seconds = before
