"""Which of the user's modules must stay on their machine."""

from __future__ import annotations

import os
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from seqexp.base.passwords import secrets_in
from seqexp.base.user_code.finding import Files


def marking_private(files: Files) -> Files:
    """The files, each with the reason why it is `private`, if it is."""
    names: dict[Path, set[str]] = defaultdict(set)
    for file in files.values():
        for path in (Path(file.path), Path(file.path).resolve()):
            names[path.parent].add(path.name)
    reasons: dict[Path, str] = {}
    for folder, inside in names.items():
        reasons |= _ignored_by_git(folder, sorted(inside))
    marked = {}
    for name, file in files.items():
        reason = reasons.get(Path(file.path)) or reasons.get(Path(file.path).resolve())
        if not reason and secrets_in(file.source.decode(errors="replace")):
            reason = "it seems to hold a password or a key"
        marked[name] = replace(file, private=file.private or reason)
    return marked


def _ignored_by_git(folder: Path, names: list[str]) -> dict[Path, str]:
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return {}
    command = ["git", "--no-optional-locks", "-C", str(folder), "check-ignore", "--no-index", "-z", "--stdin"]
    try:
        answer = subprocess.run(command, input=os.fsencode("\0".join(names)), capture_output=True, timeout=30)
        if answer.returncode != 1:  # which says that none is ignored
            answer.check_returncode()
    except (OSError, subprocess.SubprocessError):
        return {folder / name: "`git check-ignore` fails there, so git may ignore it" for name in names}
    return {folder / name: "git ignores it" for name in os.fsdecode(answer.stdout).split("\0") if name}
