"""The names and the version of what a run stores. docs/formats.md describes the files."""

from dataclasses import dataclass, field
from typing import Any

FORMAT = 3
CONFIG, MANIFEST = "config.yaml", "run.json"
BEST, LAST = "weights/best.npz", "weights/last.npz"
CHECKPOINTS, CODE, UNCOMMITTED = "checkpoints", "code", "uncommitted.patch"

Listing = dict[str, dict[str, Any]]
"""For each of the user's modules: the run's `file`, the `path` where it was found, its `sha256` and its `format`.

One that stayed on its machine has the reason in `private`, and its `file` is a note that says so.
"""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What a run knows beside its config."""

    format: int = FORMAT
    encoding: dict[str, Any]
    choices: dict[str, str]
    checksums: dict[str, str]
    """Of each split's values and labels."""
    index_checksums: dict[str, str] = field(default_factory=dict)
    """Of each split's ids and times."""
    unresolved: dict[str, Any] = field(default_factory=dict)
    """By dotted key: what the command gave, where config.yaml has what that resolved to."""
    code_folders: list[str] = field(default_factory=list)
    """Where the user's own modules were found."""
    code: Listing = field(default_factory=dict)
    environment: list[str] = field(default_factory=list)
    """The values in the config that stand for text from the environment, such as `${oc.env:API_KEY}`."""
