"""The user's code in a run: a file for each module, listed in run.json. A private module stays on its machine."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from seqexp.base import atomic
from seqexp.base.user_code import Code, File
from seqexp.base.user_code.finding import find, is_script
from seqexp.base.user_code.private import marking_private
from seqexp.errors import RunError, UserError
from seqexp.runs.format import CODE, FORMAT, Listing
from seqexp.runs.migrate_code import translator
from seqexp.tracking.run import Run


def write_code(run: Run, code: Code, before: Listing) -> Listing:
    """Store each module. One that differs from what the run had `before` gets another name, so both are kept."""
    listing: Listing = {}
    for name, file in code.files.items():
        inner = _file_name(name, file)
        digest = hashlib.sha256(file.source).hexdigest()
        is_stored = any(entry["sha256"] == digest and "private" not in entry for entry in before.values())
        private = None if is_stored else file.private
        if private:
            inner += ".txt"
        others = {entry["file"]: entry["sha256"] for entry in (*before.values(), *listing.values())}
        stored = f"{CODE}/{inner}"
        if others.get(stored, digest) != digest:
            stored = f"{CODE}/{digest[:12]}/{inner}"
        listing[name] = {"file": stored, "path": file.path, "sha256": digest, "format": file.format or FORMAT}
        if private:
            listing[name]["private"] = private
            _keep_locally(file.source, digest)
        with run.writing(stored) as written:
            written.write(_note(listing[name]).encode() + b"\n" if private else file.source)
    return listing


def _file_name(name: str, file: File) -> str:
    if is_script(name):
        return Path(file.path).name
    return name.replace(".", "/") + ("/__init__.py" if file.is_package else ".py")


def read_code(fetch: Callable[[str], Path | None], listing: Listing, owner: str) -> Code:
    """The modules that `write_code` stored. Reading them runs nothing."""
    files = {}
    for name, entry in listing.items():
        file = _private_file(name, entry, owner) if "private" in entry else _stored_file(fetch, entry, owner)
        files[name] = replace(file, format=entry["format"], translator=translator(entry["format"]))
    # What counts as private may have changed since, and a rerun must not pass such a module on.
    return Code(marking_private(files), stored=True)


def _stored_file(fetch: Callable[[str], Path | None], entry: dict[str, str], owner: str) -> File:
    parts = PurePosixPath(entry["file"]).parts
    path = fetch(entry["file"]) if parts[:1] == (CODE,) and ".." not in parts else None
    source = path.read_bytes() if path else None
    if source is None or hashlib.sha256(source).hexdigest() != entry["sha256"]:
        raise UserError(f"{owner} is damaged: its copy of your code, {entry['file']}, is missing or altered.")
    return File(entry["path"], source)


def _private_file(name: str, entry: dict[str, str], owner: str) -> File:
    """The version that the run used: kept by this machine, where it lay, or wherever Python finds it now."""
    lacking = File(entry["path"], b"", entry["private"], f"{owner} needs a module that is not here. {_note(entry)}")
    paths = [_local_folder() / entry["sha256"], Path(entry["path"]), Path(Path(entry["path"]).name)]
    found = None if is_script(name) else find(name)
    if found:
        paths.append(Path(found.path))
    for path in paths:
        with suppress(OSError):
            source = path.read_bytes()
            if hashlib.sha256(source).hexdigest() == entry["sha256"]:
                return replace(lacking, source=source, missing=None)
    return lacking


def _note(entry: dict[str, str]) -> str:
    return (
        f"{entry['path']} stayed on the machine that trained the run, for {entry['private']}. Get that file from its "
        f"author, and put it at that path or in your working folder. Its SHA-256 is {entry['sha256']}."
    )


def _keep_locally(source: bytes, digest: str) -> None:
    """So that the run outlives an edit of the file. If that fails, the file itself still serves."""
    with suppress(OSError, RunError):
        _local_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic.writing(_local_folder() / digest) as kept:
            kept.write(source)


def _local_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "seqexp", "private-code")
