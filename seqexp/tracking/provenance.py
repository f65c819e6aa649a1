"""How a run came about: its tags, and what its code had beyond its commit."""

from __future__ import annotations

import getpass
import platform
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from seqexp.base.passwords import secrets_in, without_secrets
from seqexp.base.version import __version__

_SEQEXP_ROOT = Path(__file__).resolve().parents[2]
_MAX_NAMES = 200
_LIBRARIES = ("tensorflow", "numpy", "hydra-core", "mlflow")


def own_user() -> dict[str, str]:
    """The tag that names the user, if they have a name."""
    with suppress(KeyError, OSError):
        return {"mlflow.user": getpass.getuser()}
    return {}


def provenance(command: str) -> dict[str, str]:
    """The tags that record the command, the versions, the user and the commit."""
    tags = {"command": command, "version.seqexp": __version__, "version.python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            tags[f"version.{library}"] = version(library)
    tags |= own_user()
    with suppress(OSError, subprocess.SubprocessError):  # the working folder need not be a checkout
        tags["mlflow.source.git.commit"] = git("rev-parse", "HEAD").strip()
        tags["mlflow.source.git.dirty"] = str(bool(git("status", "--porcelain", "--untracked-files=no"))).lower()
    return tags | {"mlflow.source.name": "seqexp.train", "mlflow.source.type": "LOCAL"}


def git(*arguments: str, folder: str | Path = ".") -> str:
    """The output of a git command that only reads."""
    command = ["git", "--no-optional-locks", "-C", str(folder), "-c", "core.quotePath=false", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode(errors="replace")


def uncommitted(modules: Iterable[str]) -> str:
    """A patch for each checkout that has changes: the working folder's, the `modules`' and seqexp's own.

    Of other files, and of code that holds a secret, it gives the name alone.
    """
    shown: dict[str, list[str]] = {}
    for path in [None, *(Path(module).resolve() for module in modules)]:
        with suppress(OSError, subprocess.SubprocessError):  # it need not be in a checkout
            root = git("rev-parse", "--show-toplevel", folder=path.parent if path else ".").rstrip("\n")
            paths = shown.setdefault(root, [])
            if path and not any(map(secrets_in, (path.read_text("utf-8", "replace"), _as_committed(path)))):
                paths.append(f":(literal){path}")
    if (_SEQEXP_ROOT / ".git").exists() and (_SEQEXP_ROOT / "conf").is_dir():
        shown.setdefault(str(_SEQEXP_ROOT), []).append("seqexp/*.py")
    parts = []
    for root, paths in shown.items():
        with suppress(OSError, subprocess.SubprocessError):
            parts.append(_changes(root, paths))
    # git ends a hunk's header with an earlier line, cut short: a key in it would no longer look like one.
    return without_secrets(re.sub(r"(?m)^(@@ .*? @@).*", r"\1", "".join(parts)))


def _as_committed(path: Path) -> str:
    """A diff shows the lines that were removed too."""
    with suppress(subprocess.CalledProcessError):  # the file is new
        return git("show", f"HEAD:./{path.name}", folder=path.parent)
    return ""


def _changes(root: str, paths: list[str]) -> str:
    names = git("status", "--porcelain", "--untracked-files=no", folder=root).splitlines()
    diff = ""
    if paths:
        untracked = git("ls-files", "--others", "--", *paths, folder=root).splitlines()
        names = [f"?? {name}" for name in untracked] + names
        plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--src-prefix=a/", "--dst-prefix=b/")
        diff = git("diff", *plain, "HEAD", "--", *paths, folder=root)
    if not names:
        return ""
    header = [f"{root} at {git('rev-parse', 'HEAD', folder=root).strip()}", *names[:_MAX_NAMES]]
    if len(names) > _MAX_NAMES:
        header.append(f"and {len(names) - _MAX_NAMES:,} more")
    return "".join(f"# {line}\n" for line in header) + diff
