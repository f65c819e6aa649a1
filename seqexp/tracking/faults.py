"""The ways in which a store fails: an outage, which may pass, and a refusal, which will not."""

from __future__ import annotations

import shutil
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
_REFUSING_CLASSES = {
    *("NoCredentialsError", "PartialCredentialsError", "DefaultCredentialsError", "ClientAuthenticationError"),
    *("AuthenticationException", "error_perm", "PermissionError", "NotImplementedError", "ImportError"),
}
"""By name, for the libraries of S3, Google, Azure and SFTP need not be installed."""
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
    """The store has been unavailable for longer than `tracking.outage_seconds`."""


class Refused(StoreFailed):
    """The store has answered, and would give the same answer again."""


class DiskFull(Refused):
    """There is no room for the SQLite file to grow."""


def refusal_in(error: Exception, file: Path | None) -> Refused | None:
    """What the error amounts to, unless it may pass. `file` is the store, if that is SQLite."""
    codes = {cause.sqlite_errorname for cause in _causes(error) if hasattr(cause, "sqlite_errorname")}
    # Without room for its journal, SQLite blames the file.
    if file and codes and ("SQLITE_FULL" in codes or (file.exists() and not shutil.disk_usage(file).free)):
        return DiskFull(f"The disk that holds {file} is full. Make room.", "its disk is full")
    if any(not code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")) for code in codes):
        reason = reason_of(error)
    elif refusal := next(filter(_is_refusal, _causes(error)), None):
        reason = reason_of(refusal)
    else:
        return None
    return Refused(f"The tracking store refuses: {reason}.", reason)


def _is_refusal(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # S3's. It gives status 400 to a connection that was idle, too.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in (*_REFUSING_STATUSES, 404) and response.get("Error", {}).get("Code") != "RequestTimeout"
    return (
        getattr(error, "error_code", None) in _REFUSALS
        or getattr(response, "status_code", None) in _REFUSING_STATUSES
        # Azure's and Google's, whose 404 is for a bucket that does not exist.
        or any(getattr(error, name, None) in (*_REFUSING_STATUSES, 404) for name in ("status_code", "code"))
        or any(kind.__name__ in _REFUSING_CLASSES for kind in type(error).__mro__)
    )


def reason_of(error: BaseException) -> str:
    """A store's error in a few words, with no password."""
    known = (reason for mark, reason in _REASONS.items() if mark in str(error))
    return next(known, redact(str(error).strip().split("\n")[0])[:300].rstrip(".") or type(error).__name__)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it wraps. boto3 names no cause for a failed upload."""
    while error:
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__
