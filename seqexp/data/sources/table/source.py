"""The settings of `data=table`, and its entry points."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from seqexp.base.bounds import Whole
from seqexp.data.dataset import SPLITS, Dataset, Sequence, Source
from seqexp.data.encoding import Encoding

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = str | int | list[str | int] | None
"""Each by its name, or by its place counted from 0."""


@dataclass(frozen=True, kw_only=True)
class Table(Source):
    """Rows are steps. `train`, `valid` and `test` each name a file, a folder or a glob.

    A DataFrame can stand in for any of them, as in `Table(id="machine").read("forecast", train=frame)`,
    and for the path of `read_split` and `read_input`. Its index is a column if it has a name or holds dates.
    """

    id: Columns = None
    time: Columns = None
    time_format: str | None = None
    features: Columns = None
    target: Columns = None
    missing: str | int | float | list[str | int | float] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: Whole | None = None
    interval: str | int | float | None = None
    max_gap: str | int | float | None = None
    split: Literal["auto", "time", "sequence"] = "auto"

    def read(self, task: str, **frames: DataFrame | None) -> Dataset:
        """Read every split: from the DataFrame given as `train=`, `valid=` or `test=`, or else from its path."""
        from seqexp.data.sources.table.assembly import read_dataset

        places = {name: (getattr(self, name) or None) if frames.get(name) is None else frames[name] for name in SPLITS}
        return read_dataset(self, task, places)

    def read_split(self, path: str | DataFrame, encoding: Encoding) -> list[Sequence]:
        from seqexp.data.sources.table.assembly import read_new

        return read_new(self, path, "data.test", encoding, needs_labels=True)

    def read_input(self, path: str | DataFrame, encoding: Encoding) -> list[Sequence]:
        from seqexp.data.sources.table.assembly import read_new

        return read_new(self, path, "input", encoding, needs_labels=False)

    def anchors(self) -> dict[str, Any]:
        anchors = super().anchors()
        for key, path in anchors.items():
            typed = os.path.expanduser(getattr(self, key))
            if not os.path.exists(path) and glob.has_magic(typed):  # brackets in the working folder are no pattern
                anchors[key] = os.path.normpath(os.path.join(glob.escape(os.getcwd()), typed))
        return anchors

    def listed(self, key: str) -> list[str]:
        """A setting that may be one value or a list, as a list of text."""
        value = getattr(self, key)
        return [] if value is None else [str(one) for one in (value if isinstance(value, list | tuple) else [value])]
