"""The base class of whatever reads data: a file format, a generator, a user's own reader."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from seqexp.base.bounds import Share, Whole
from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """An option of the `data` group. Its fields are its config keys."""

    train: str | None = None
    valid: str | None = None
    test: str | None = None
    seed: Whole = 0
    valid_share: Share = 0.1
    test_share: Share = 0.1

    path_keys: ClassVar[tuple[str, ...]] = SPLITS

    @abstractmethod
    def read(self, task: str) -> Dataset:
        """Read every split. `task` is the name of the task, or "auto"."""

    def survey(self, task: str) -> Dataset:
        """What `describe` reports on. It is not trained on."""
        return self.read(task)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """As `read`, for the weights of an earlier run: tokens get the ids of its vocabulary."""
        return self.read(task)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read another file as one whole split, laid out as the run's training data was."""
        raise UserError(f"{type(self).__name__} cannot read a new file: it has no read_split method.")

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read new data for a trained model. The labels may be absent."""
        return self.read_split(path, encoding)

    def anchors(self) -> dict[str, Any]:
        """The keys that name files, made absolute, so that a run finds its data from any folder."""
        paths = {key: getattr(self, key) for key in self.path_keys}
        return {key: os.path.abspath(os.path.expanduser(path)) for key, path in paths.items() if path}

    def foreign_code(self) -> list[str]:
        """The user's code that `read` would import. A stored config that names any needs `trust`."""
        return []
