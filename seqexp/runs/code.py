"""The user's code in a run: a file for each module, listed in run.json."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from seqexp.base.user_code import Code, File
from seqexp.base.user_code.finding import is_script
from seqexp.errors import UserError
from seqexp.runs.format import CODE, Listing
from seqexp.tracking.run import Run


def write_code(run: Run, code: Code, before: Listing) -> Listing:
    """Store each module. One that differs from what the run had `before` gets another name, so both are kept."""
    listing: Listing = {}
    for name, file in code.files.items():
        inner = (
            Path(file.path).name if is_script(name) else name.replace(".", "/") + "/__init__" * file.is_package + ".py"
        )
        digest = hashlib.sha256(file.source).hexdigest()
        others = {entry["file"]: entry["sha256"] for entry in (*before.values(), *listing.values())}
        stored = (
            f"{CODE}/{inner}" if others.get(f"{CODE}/{inner}", digest) == digest else f"{CODE}/{digest[:12]}/{inner}"
        )
        with run.writing(stored) as written:
            written.write(file.source)
        listing[name] = {"file": stored, "path": file.path, "sha256": digest}
    return listing


def read_code(fetch: Callable[[str], Path | None], listing: Listing, owner: str) -> Code:
    """The modules that `write_code` stored. Reading them runs nothing."""
    files = {}
    for name, entry in listing.items():
        parts = PurePosixPath(entry["file"]).parts
        path = fetch(entry["file"]) if parts[:1] == (CODE,) and ".." not in parts else None
        if not path or hashlib.sha256(source := path.read_bytes()).hexdigest() != entry["sha256"]:
            raise UserError(f"{owner} is damaged: its copy of your code, {entry['file']}, is missing or altered.")
        files[name] = File(entry["path"], source)
    return Code(files, stored=True)
