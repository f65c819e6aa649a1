"""The entry points of `data=table`. Each imports the reader when it is called, for that needs PyArrow and pandas."""

from __future__ import annotations

import copy
import glob
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table.settings import TableSettings

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class Table(TableSettings):
    """Reads tables whose rows are steps. `train`, `valid` and `test` each name a file, a folder or a glob.

    A DataFrame can stand in for any of them, as in `Table(id="machine").read("forecast", train=frame)`,
    and for the path of `read_split` and `read_input`. Its index is a column if it has a name or holds dates.
    """

    earlier: ClassVar[Encoding | None] = None

    def read(self, task: str, **frames: DataFrame | None) -> Dataset:
        """Read every split: from the DataFrame given as `train=`, `valid=` or `test=`, or else from its path."""
        from seqexp.data.sources.table.assembly import read_dataset

        places = {name: (getattr(self, name) or None) if frames.get(name) is None else frames[name] for name in SPLITS}
        return read_dataset(self, places, self.earlier)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read every split, with the categories coded as the run knows them."""
        return self.coding(encoding).read(task)

    def coding(self, encoding: Encoding) -> Self:
        """A copy whose `read` takes the categories and their levels from a run, and not from the training rows."""
        source = copy.copy(self)
        object.__setattr__(source, "earlier", encoding)
        return source

    def read_split(self, path: str | DataFrame, encoding: Encoding) -> list[Sequence]:
        """Read another table, with its targets."""
        from seqexp.data.sources.table.assembly import read_new

        return read_new(self, path, "data.test", encoding, needs_labels=True)

    def read_input(self, path: str | DataFrame, encoding: Encoding) -> list[Sequence]:
        """Read another table, whose targets may be absent."""
        from seqexp.data.sources.table.assembly import read_new

        return read_new(self, path, "input", encoding, needs_labels=False)

    def anchors(self) -> dict[str, Any]:
        """Make the paths and globs absolute."""
        anchors = super().anchors()
        for key, path in anchors.items():
            typed = os.path.expanduser(getattr(self, key))
            if not os.path.exists(path) and glob.has_magic(typed):  # brackets in the working folder are no pattern
                anchors[key] = os.path.normpath(os.path.join(glob.escape(os.getcwd()), typed))
        return anchors
