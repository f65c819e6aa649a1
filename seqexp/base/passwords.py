"""Keep passwords and keys out of messages, logs and the store."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

PASSWORD_VARIABLE = "SEQEXP_TRACKING_PASSWORD"
_HIDDEN = "***"
# Up to the last @, for people type an @ or a / in a password as it is. A port and a path are no password.
_PASSWORD = re.compile(r"(://[^/:\s]*:)(?!\d+/)(\S+)(?=@)|([?&;](?:password|passwd|pwd)=)([^&;\s'\"]+)", re.IGNORECASE)
_GIVEN = r"""["'\]]*(?:\s*:\s*[\w.\[\] |]+?)?\s*[:=]\s*\(?\s*[rbfu]{0,2}"""
"""What stands between a name and the opening quote of its value: in an assignment, a call or a dictionary."""
_OR_DEFAULT = rf"""(?:{_GIVEN}|(?-i:(?<=[A-Z]))["']\s*,\s*)["']+"""
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # Any text, under a name that leaves no doubt.
        r"(?:passw(?:or)?d|passphrase|pwd|secret|credential|(?:api|access|private)[_-]?key"
        rf"""|(?:api|access|auth|hf|tracking)[_-]?token)\w*{_GIVEN}(?P<quote>["'])(?:(?P=quote){{2}})?"""
        r"(?P<secret>(?:\\.|(?!(?P=quote)).)+)(?=(?P=quote))",
        # A language model's token is short, or stands in brackets.
        rf"""token{_OR_DEFAULT}(?P<secret>\w[^\s"']{{7,}})["']""",
        # Most keys are a dictionary's, and read as words.
        rf"""(?:key|auth|pass|secret|password){_OR_DEFAULT}(?P<secret>(?=[\w+/=.-]*\d)[\w+/=.-]{{16,}})["']""",
        r"""["'](?:Bearer|Basic|Token) (?P<secret>(?=[\w+/=.-]*\d)[\w+/=.-]{12,})["']""",
        r"[?&](?:\w*token|\w*key|sig)=(?P<secret>[\w%.-]{12,})",
        # The forms in which well-known services issue keys, under any name or in a comment.
        r"(?-i:\b(?P<secret>(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abps]-|AIza)[\w-]{20,}"
        r"|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w.-]{20,}))",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<secret>(?s:.+?))(?:-----END|\Z)",
    )
]
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%s|\*+")
_SHORTEST_CONCEALED = 6
_concealed: dict[str, str] = {}
"""What messages show in place of each secret that this process has met."""


def secrets_in(code: str) -> list[str]:
    """What seems to be a password or a key in source code, the longest first."""
    found = {match[2] or match[4] for match in _PASSWORD.finditer(code)}
    found |= {match["secret"] for pattern in _SECRETS for match in pattern.finditer(code)}
    return sorted((text for text in found if not _PLACEHOLDER.fullmatch(text)), key=len, reverse=True)


def without_secrets(code: str) -> str:
    """Source code with `***` for whatever seems to be a password or a key."""
    for pattern in _SECRETS:
        code = pattern.sub(_without_secret, code)
    return redact(code)


def _without_secret(match: re.Match[str]) -> str:
    code = match.string
    return code[match.start() : match.start("secret")] + _HIDDEN + code[match.end("secret") : match.end()]


def conceal_from_now(secret: str, shown: str = _HIDDEN) -> None:
    """Have `conceal` replace `secret`. Not a path, nor a text so short that messages hold it by chance."""
    if len(secret) >= _SHORTEST_CONCEALED and not os.path.exists(secret):
        _concealed[secret] = shown


def conceal(message: str) -> str:
    """`message` without a URI's password or a known secret: an error in the user's code may quote one."""
    for secret in sorted(_concealed, key=len, reverse=True):
        message = message.replace(secret, _concealed[secret])
    return redact(message)


def redact(text: str) -> str:
    """`text` without the password of any URI in it."""
    return _PASSWORD.sub(lambda found: (found[1] or found[3]) + _HIDDEN, text)


def stash_password(uri: str) -> str:
    """Move the password to the environment, so that the URI can be printed and stored. `with_password` undoes it."""
    if found := _PASSWORD.search(uri):
        password = found[2] or found[4]
        if password != _HIDDEN:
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
        if before is not None:
            os.environ[PASSWORD_VARIABLE] = before


def with_password(uri: str) -> str:
    """Put the stashed password back into `uri`, in order to connect."""
    password = os.environ.get(PASSWORD_VARIABLE, _HIDDEN)
    if "/" in password and f":{_HIDDEN}@" in uri:
        password = password.replace("/", "%2F")
    return uri.replace(_HIDDEN, password, 1)
