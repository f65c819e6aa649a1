"""The ways in which a store fails: an outage, which may pass, and a refusal, which will not."""

from __future__ import annotations

import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from seqexp.base.passwords import redact
from seqexp.errors import RunError

# Not ENDPOINT_NOT_FOUND: a proxy answers so while the server behind it restarts.
_REFUSALS = {
    *("BAD_REQUEST", "INVALID_PARAMETER_VALUE", "NOT_FOUND", "NOT_IMPLEMENTED", "RESOURCE_ALREADY_EXISTS"),
    *("RESOURCE_DOES_NOT_EXIST", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED", "UNAUTHENTICATED"),
}
_REFUSING_STATUSES = (400, 401, 403, 405, 413, 501)
_LOGIN = "it takes no such login. Give yours in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
_NOT_PERMITTED = "permission denied. Ask its administrator for EDIT on the experiment"
_REASONS = {
    "Max retries exceeded": "the server does not answer",
    "You are not authenticated": _LOGIN,
    "Permission denied'": _NOT_PERMITTED,
    "Response text: Permission denied": _NOT_PERMITTED,
    "Current state is deleted": "the run has been deleted in MLflow. Restore it there",
}


class StoreFailed(RunError):
    """A call to the store has failed for good. `reason` says why, in a few words."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class StoreLost(StoreFailed):
    """The store has taken nothing for longer than `tracking.outage_seconds`."""


class Refused(StoreFailed):
    """The store has answered, and would give the same answer again."""


class DiskFull(Refused):
    """There is no room for the SQLite file to grow."""


def refusal_in(error: Exception, file: Path | None) -> Refused | None:
    """What the error amounts to, unless it may pass. `file` is the store, if that is SQLite."""
    reason = reason_of(error)
    codes = {one.sqlite_errorname for one in _causes(error) if hasattr(one, "sqlite_errorname")}
    # Without room for its journal, SQLite blames the file.
    if file and codes and ("SQLITE_FULL" in codes or (file.exists() and not shutil.disk_usage(file).free)):
        return DiskFull(f"The disk that holds {file} is full. Make room.", "its disk is full")
    refused = (
        getattr(error, "error_code", None) in _REFUSALS
        or getattr(getattr(error, "response", None), "status_code", None) in _REFUSING_STATUSES
        or any(not code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")) for code in codes)
        or isinstance(error, NotImplementedError | ImportError)
    )
    return Refused(f"The tracking store refuses: {reason}.", reason) if refused else None


def reason_of(error: Exception) -> str:
    """A store's error in a few words, with no password."""
    known = (reason for mark, reason in _REASONS.items() if mark in str(error))
    return next(known, redact(str(error).strip().split("\n")[0])[:300].rstrip(".") or type(error).__name__)


def _causes(error: BaseException | None) -> Iterator[sqlite3.Error]:
    while error:
        if isinstance(error, sqlite3.Error):
            yield error
        error = error.__cause__
