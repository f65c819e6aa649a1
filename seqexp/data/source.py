"""The base class of whatever reads data: a file format, a generator, a user's own reader."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from seqexp.base.bounds import Fraction, Whole
from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError

TargetRole = Literal["auto", "future", "series", "number", "class"]
"""What the columns of `data.target` are to a task.

- `future`: their later values are predicted. They are inputs too, unless `data.features` leaves them out.
- `series`: likewise, and they are always inputs.
- `number`, `class`: they are the labels of their own rows, and no inputs.
- `auto`: as `future`. Without `data.target`, any labels that the data has are learned.
"""


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Reads data into sequences. Subclass it, as a frozen dataclass, to train on a format of your own.

    Only `read` is required. Each field is a config key under `data.`.

    Args:
        train: The training data, usually a path. `data=ptb` takes none: use `data=text` for your own text.
        valid: The validation data. null holds out part of the training data.
        test: The test data. null holds out part of the training data.
        seed: Random seed for splits and synthetic data, independent of the run's `seed`.
        valid_share: Fraction of the training data held out for validation. 0 means no validation set.
        test_share: Fraction of the training data held out for testing. 0 means no test set.

    Attributes:
        target_role: What the task needs of `data.target`. The task sets it, and it is no config key.
        path_keys: The fields that name files, which `anchors` makes absolute.
    """

    train: str | None = None
    valid: str | None = None
    test: str | None = None
    seed: Whole = 0
    valid_share: Fraction = 0.1
    test_share: Fraction = 0.1
    target_role: TargetRole = "auto"

    path_keys: ClassVar[tuple[str, ...]] = SPLITS

    @property
    def reads_labels(self) -> bool:
        """Whether `data.target` names labels, and not values to forecast."""
        return self.target_role in ("number", "class")

    @abstractmethod
    def read(self, task: str) -> Dataset:
        """Read the data that a run is trained, validated and tested on.

        Args:
            task: The task's name, such as "next_step" or "auto". `self.target_role` says what any task needs.

        Returns:
            Every split, in the data's own units. Scaling, filling and targets are done later.
        """

    def survey(self, task: str) -> Dataset:
        """Read the data for `describe`. Override it where `read` would start something live. `task` is as there."""
        return self.read(task)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read the data for the weights of an earlier run. Override it to give tokens the ids that the run knows.

        Args:
            task: As in `read`.
            encoding: What that run learned of its data, such as its `vocabulary`.
        """
        return self.read(task)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read another file to score a trained run on, as `evaluate data.test=` does.

        Args:
            path: The file. All of it is one split.
            encoding: What the run fitted: its `features`, `targets`, `classes`, `vocabulary` and `dialect`.

        Returns:
            Sequences with the training data's columns, in the same order, and their labels.
        """
        raise UserError(f"{type(self).__name__} cannot read a new file: it has no read_split method.")

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read new data for `predict` and `analyze`. It is as `read_split`, but the labels may be absent."""
        return self.read_split(path, encoding)

    def anchors(self) -> dict[str, Any]:
        """Let a stored run find its data from any folder: each of `path_keys` that is set, with its absolute path."""
        paths = {key: getattr(self, key) for key in self.path_keys}
        return {key: os.path.abspath(os.path.expanduser(path)) for key, path in paths.items() if path}

    def foreign_code(self) -> list[str]:
        """Name the user's code that `read` would import. A stored config that names any is used only with `trust`."""
        return []
