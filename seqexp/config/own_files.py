"""Find the ways of saving a YAML file that Hydra misreads, or blames on something else."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from seqexp.base.messages import log
from seqexp.config.run_config import GROUPS
from seqexp.errors import UserError

_PACKAGE = re.compile(r"#\s*@package\b")


def check_own_files(folder: Path, overrides: Sequence[str]) -> None:
    """Refuse such a file under --config-dir if an override chooses it. Of any other, which one may include, warn."""
    for group in (*GROUPS, "exp", "search"):
        chosen = {word for one in overrides if re.match(rf"\+*{group}=", one) for word in re.findall(r"[\w./-]+", one)}
        for path in sorted((folder / group).rglob("*.yaml")):
            with suppress(OSError):
                if not (fault := _fault(path.read_bytes())):
                    continue
                if chosen & {(name := path.relative_to(folder / group).as_posix()), name.removesuffix(".yaml")}:
                    raise UserError(f"{path} {fault}")
                log.warning(f"{path} {fault}")


def _fault(raw: bytes) -> str | None:
    if b"\0" in raw:
        return "is in UTF-16 or UTF-32, and Hydra reads only UTF-8. Save it as UTF-8."
    try:
        lines = [line.strip() for line in raw.decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        return f"is not in UTF-8, the only encoding that Hydra reads: see line {line}. Save it as UTF-8."
    at = next((number for number, line in enumerate(lines) if _PACKAGE.match(line)), None)
    if at is None:
        return None
    if raw.startswith(codecs.BOM_UTF8):
        return f'begins with a byte-order mark, which hides "{lines[at]}" from Hydra. Save it as UTF-8 without one.'
    if before := next((line for line in lines[:at] if line.startswith(("---", "%YAML"))), None):
        return f'has "{before}" above "{lines[at]}", which Hydra then ignores. Make that the very first line.'
    return None
