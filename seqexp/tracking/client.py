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

from tenacity import Retrying, retry_if_exception, wait_fixed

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


class _Request:
    """One call to the store. It runs in a thread, so that a store that hangs can be noticed, and still waited for."""

    def __init__(self, call: Callable[[], Any], size: int, resend: bool) -> None:
        self.call = call
        self.resend = resend
        self.allowed_seconds = ANSWER_SECONDS + size / _SLOWEST_BYTES_A_SECOND
        self.pending: list[Future[Any]] = []
        self.sent_at = 0.0
        self.failing_since: float | None = None

    def answer(self) -> Any:
        """Send it, unless it is under way, and return its first answer. Raises `TimeoutError` while there is none."""
        if not self.pending or (self.resend and time.monotonic() - self.sent_at > REQUEST_SECONDS):
            self.pending.append(in_background(self.call))
            self.sent_at = time.monotonic()
        done = wait(self.pending, self.sent_at + self.allowed_seconds - time.monotonic(), FIRST_COMPLETED).done
        if not done:
            raise TimeoutError("it does not answer")
        self.pending.clear()
        return done.pop().result()

    def seconds_failing(self) -> float:
        """Since this was first asked, which is at the first failure: a long upload is no outage."""
        self.failing_since = self.failing_since or time.monotonic()
        return time.monotonic() - self.failing_since


class Client:
    """Has the methods of MLflow's `plain` client. They raise only `Refused`, or `StoreLost` after `seconds`."""

    def __init__(self, plain: Any, seconds: float, file: Path | None = None) -> None:
        self.plain, self.seconds, self.file = plain, seconds, file
        self._warned = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self.plain, name)
        return lambda *args, **kwargs: self.call(partial(method, *args, **kwargs))

    def call(self, call: Callable[[], Any], size: int | None = None) -> Any:
        """Repeat `call` until the store answers it. `size` is the bytes of the file that it moves, if any."""
        # A silent server is asked again. A file is sent once, and so is a statement to a database.
        resend = size is None and self.plain.tracking_uri.startswith(("http", "databricks"))
        request = _Request(call, size or 0, resend)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Exception) and not refusal_in(error, self.file)),
            stop=lambda _: request.seconds_failing() >= self.seconds,
            wait=wait_fixed(0.5),
            before_sleep=self._warn_once,
            reraise=True,
        )
        with using_mlflow():
            try:
                result = retrying(request.answer)
            except Exception as error:
                reason = reason_of(error)
                lost = StoreLost(f"The tracking store has been unavailable for {self.seconds:g} s: {reason}.", reason)
                raise refusal_in(error, self.file) or lost from None
        if request.failing_since and self._warned:
            self._warned = False
            log.info("The tracking store is back. Nothing was lost.")
        return result

    def _warn_once(self, state: Any) -> None:
        """Once for an outage, however many threads meet it."""
        if state.attempt_number == 1 and not self._warned:
            self._warned = True
            reason = reason_of(state.outcome.exception())
            log.warning(f"The tracking store is unavailable ({reason}). Trying for {self.seconds:g} s.")

    @contextmanager
    def retry_for(self, seconds: float) -> Iterator[None]:
        """Inside, every call gives up sooner, also one that is under way. With 0 it has one try, and no warning."""
        before, self.seconds = self.seconds, min(self.seconds, seconds)
        try:
            yield
        finally:
            self.seconds = before
