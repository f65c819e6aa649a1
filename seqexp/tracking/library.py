"""MLflow's own settings. They hold only while seqexp calls it, for the process may be the user's."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from seqexp.base.garbage import import_quickly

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
_lock, _undo, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def using_mlflow() -> Iterator[Any]:
    """Give the module, with our settings wherever the user has none. The last thread to leave takes them back."""
    global _users
    try:
        with _lock:
            _users += 1
            if _users == 1:
                _apply()
        import mlflow

        yield mlflow
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _apply() -> None:
    for name in ENVIRONMENT.keys() - os.environ.keys():
        os.environ[name] = ENVIRONMENT[name]
        _undo.callback(os.environ.pop, name, None)
    import_quickly("mlflow")
    # It logs a traceback for each error that it also raises.
    for logger in map(logging.getLogger, () if "MLFLOW_LOGGING_LEVEL" in os.environ else ("mlflow", "alembic")):
        _undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
