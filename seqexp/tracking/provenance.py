"""Tags that say how a run came about."""

from __future__ import annotations

import getpass
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from seqexp.base.version import __version__
from seqexp.tracking.uncommitted import git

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
