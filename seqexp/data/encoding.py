"""What a task fitted on its training data, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from seqexp.data.dataset import Dataset
from seqexp.data.labels import Label
from seqexp.data.scaling import Scale
from seqexp.data.vocabulary import Vocabulary, stored_vocabulary
from seqexp.errors import OtherData, UserError

TargetKind = Literal["numbers", "classes", "labels", "tokens"]
_SCALES = ("input_scale", "target_scale")


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """All that a run learned about its data before training. It is stored in run.json. Heads and sources read it.

    Attributes:
        task: The name of the task that fitted it.
        predicts: The kind of its targets, which a head must be for. `labels` are columns of yes or no.
        vocabulary: The tokens, where the inputs are text.
        features: The names of the columns that the model reads.
        input_scale: Their means and standard deviations.
        categories: The levels of each categorical feature. A value is 1 + its level's index, or 0 for an unseen one.
        known: The features whose future values reach the head.
        targets: The names of the predicted columns.
        target_scale: Their means and standard deviations, where they are numbers.
        classes: The classes, in the order of the outputs.
        counts: The training targets in each class; or each label's noes, and then each one's yeses.
        horizon: So many later steps are predicted at each step. With 0, a step's target is its own label.
        last_only: Only a sequence's last step is scored.
        dialect: How the source's files were spelled, for reading a new one that is too short to tell.
        extra: Whatever else the task fitted, as JSON values.
    """

    task: str
    predicts: TargetKind
    vocabulary: Vocabulary | None = None
    features: tuple[str, ...] = ()
    input_scale: Scale = field(default_factory=Scale.empty)
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    known: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    target_scale: Scale = field(default_factory=Scale.empty)
    classes: tuple[Label, ...] = ()
    counts: tuple[int, ...] = ()
    horizon: int = 0
    last_only: bool = False
    dialect: dict[str, str] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        """The tokens, classes or numbers of a step's target. Those of a horizon are ordered by lead, then by column."""
        if self.predicts == "tokens":
            return len(self.vocabulary or ())
        return len(self.classes) or len(self.targets) * max(self.horizon, 1)

    @cached_property
    def target_features(self) -> list[int] | None:
        """Where the targets lie among the features. None if the labels hold them."""
        if self.horizon and set(self.targets) <= set(self.features):
            return [self.features.index(name) for name in self.targets]
        return None

    @cached_property
    def known_features(self) -> list[int]:
        """Where the `known` inputs lie among the features."""
        return [self.features.index(name) for name in self.known]

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values. An empty scale is null."""
        record = asdict(self)
        for key in _SCALES:
            columns = {name: column.tolist() for name, column in record[key].items()}
            record[key] = columns if columns["mean"] else None
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Encoding:
        """Read what `to_json` wrote."""
        values: dict[str, Any] = {key: tuple(one) if isinstance(one, list) else one for key, one in record.items()}
        for key in _SCALES:
            scale = record[key] or {"mean": [], "deviation": []}
            values[key] = Scale(np.array(scale["mean"]), np.array(scale["deviation"]))
        values["categories"] = {name: tuple(levels) for name, levels in record["categories"].items()}
        if vocabulary := record["vocabulary"]:
            values["vocabulary"] = stored_vocabulary(vocabulary)
        return cls(**values)


def check_inputs(encoding: Encoding, dataset: Dataset) -> None:
    """Refuse data, read later, whose inputs are not those that `encoding` was fitted on."""
    stored, read = _inputs(encoding), _inputs(dataset)
    if stored != read:
        raise OtherData(f"The stored run reads {stored}, and this data has {read}. They must be the same.")
    if (dataset.vocabulary, dataset.categories) != (encoding.vocabulary, encoding.categories):
        raise UserError(
            "The stored run has another vocabulary or other categories than this data. They must be the same."
        )


def _inputs(data: Encoding | Dataset) -> str | list[str]:
    return data.vocabulary.unit if data.vocabulary else list(data.features)
