"""What a run's code had beyond its commit. Of any other changed file it records the name alone."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seqexp.base.passwords import without_secrets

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
            shown.setdefault(root, []).extend([f":(literal){path}"] if path else [])
    if (_OURS / ".git").exists() and (_OURS / "conf").is_dir():
        shown.setdefault(str(_OURS), []).append("seqexp/*.py")
    parts = []
    for root, paths in shown.items():
        with suppress(OSError, subprocess.SubprocessError):
            parts.append(_changes(root, paths))
    return without_secrets("".join(parts))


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
