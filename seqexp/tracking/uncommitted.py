"""What a run's code had beyond its commit. Of other files, and of code with a key, it records the name alone."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seqexp.base.passwords import secrets_in, without_secrets

_OURS = Path(__file__).resolve().parents[2]
_MOST_NAMES = 200


def git(*arguments: str, folder: str | Path = ".") -> str:
    """The output of a git command that only reads."""
    command = ["git", "--no-optional-locks", "-C", str(folder), "-c", "core.quotePath=false", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode(errors="replace")


def uncommitted(modules: Iterable[str]) -> str:
    """A patch for each checkout that has changes: the working folder's, the `modules`' and seqexp's own."""
    shown: dict[str, list[str]] = {}
    for path in [None, *(Path(module).resolve() for module in modules)]:
        with suppress(OSError, subprocess.SubprocessError):  # it need not be in a checkout
            root = git("rev-parse", "--show-toplevel", folder=path.parent if path else ".").rstrip("\n")
            paths = shown.setdefault(root, [])
            if path and not secrets_in(path.read_text("utf-8", "replace")):
                paths.append(f":(literal){path}")
    if (_OURS / ".git").exists() and (_OURS / "conf").is_dir():
        shown.setdefault(str(_OURS), []).append("seqexp/*.py")
    parts = []
    for root, paths in shown.items():
        with suppress(OSError, subprocess.SubprocessError):
            parts.append(_changes(root, paths))
    # git ends a hunk's header with an earlier line, cut short: a key in it would no longer look like one.
    return without_secrets(re.sub(r"(?m)^(@@ .*? @@).*", r"\1", "".join(parts)))


def _changes(root: str, paths: list[str]) -> str:
    names = git("status", "--porcelain", "--untracked-files=no", folder=root).splitlines()
    new = git("ls-files", "--others", "--", *paths, folder=root).splitlines() if paths else []
    if not (names := [*(f"?? {name}" for name in new), *names]):
        return ""
    more = [f"and {len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)
    lines = [f"{root} at {git('rev-parse', 'HEAD', folder=root).strip()}", *names[:_MOST_NAMES], *more]
    plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--src-prefix=a/", "--dst-prefix=b/")
    return "".join(f"# {line}\n" for line in lines) + (
        git("diff", *plain, "HEAD", "--", *paths, folder=root) if paths else ""
    )
