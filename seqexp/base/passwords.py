"""Keep a password in a URI out of messages, logs and stored configs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

PASSWORD_VARIABLE = "SEQEXP_TRACKING_PASSWORD"
_HIDDEN = "***"
# Up to the last @, for people type an @ or a / in a password as it is. A port and a path are no password.
_PASSWORD = re.compile(r"(://[^/:\s]*:)(?!\d+/)(\S+)(?=@)|([?&;](?:password|passwd|pwd)=)([^&;\s'\"]+)", re.IGNORECASE)
_SECRET = re.compile(
    r"""((?:passw(?:or)?d|pwd|secret|credential|(?:api|access|private)_?key|(?:api|access|auth|hf|tracking)_?token)"""
    r"""\w*["'\]]*(?:\s*:\s*\w+)?\s*[:=]\s*[rbfu]{0,2}(["']))(?:\\.|(?!\2).)+(?=\2)""",
    re.IGNORECASE,
)


def without_secrets(code: str) -> str:
    """Source code without a URI's password, or the text that it assigns to a name such as `password` or `api_key`."""
    return _SECRET.sub(lambda found: found[1] + _HIDDEN, redact(code))


def redact(text: str) -> str:
    """`text` without the password of any URI in it."""
    return _PASSWORD.sub(lambda found: (found[1] or found[3]) + _HIDDEN, text)


def stash_password(uri: str) -> str:
    """Move the password to the environment, so that the URI can be printed and stored. `with_password` undoes it."""
    if (found := _PASSWORD.search(uri)) and (password := found[2] or found[4]) != _HIDDEN:
        os.environ[PASSWORD_VARIABLE] = password
    return redact(uri)


@contextmanager
def forgetting_password() -> Iterator[None]:
    """What is stashed inside does not stay in the environment."""
    before = os.environ.get(PASSWORD_VARIABLE)
    try:
        yield
    finally:
        os.environ.pop(PASSWORD_VARIABLE, None)
        os.environ.update({} if before is None else {PASSWORD_VARIABLE: before})


def with_password(uri: str) -> str:
    """Put the stashed password back into `uri`, in order to connect."""
    password = os.environ.get(PASSWORD_VARIABLE, _HIDDEN)
    if "/" in password and f":{_HIDDEN}@" in uri:
        password = password.replace("/", "%2F")
    return uri.replace(_HIDDEN, password, 1)
