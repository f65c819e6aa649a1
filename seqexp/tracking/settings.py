"""The `tracking` keys, and keeping a password in `tracking.uri` out of sight."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from seqexp.bounds import Positive

PASSWORD_VARIABLE = "SEQEXP_TRACKING_PASSWORD"
_HIDDEN = "***"
# Up to the last @ before the path, for people type an @ in a password as it is.
_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^/\s]+)(@)")


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    uri: str | None = None
    experiment: str = "seqexp"
    name: str | None = None
    sweep: str | None = None
    figures: bool = True
    outage_seconds: Positive = 120.0


def redact(text: str) -> str:
    """`text` without the password of any URI in it."""
    return _PASSWORD.sub(rf"\g<1>{_HIDDEN}\g<3>", text)


def stash_password(uri: str) -> str:
    """Move the password to the environment, so that the URI can be printed and stored. `with_password` undoes it."""
    if (found := _PASSWORD.search(uri)) and found[2] != _HIDDEN:
        os.environ[PASSWORD_VARIABLE] = found[2]
    return redact(uri)


def with_password(uri: str) -> str:
    return uri.replace(f":{_HIDDEN}@", f":{os.environ.get(PASSWORD_VARIABLE, _HIDDEN)}@", 1)
