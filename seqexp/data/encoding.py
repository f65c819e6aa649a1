"""A task fitted to its training data: it turns sequences into what the model reads, and its outputs back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data.batching import any_present
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.readers import Steps
from seqexp.data.scaling import FARTHEST_INPUT, FARTHEST_TARGET, Scale, fill_forward
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Window
from seqexp.errors import SourceFailed, UserError

Label = str | int | float | bool


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """All that a run learned about its data before training. It is saved with the run."""

    task: str
    vocabulary: Vocabulary | None = None
    features: tuple[str, ...] = ()
    input_scale: Scale | None = None
    targets: tuple[str, ...] = ()
    """The names of the predicted columns."""
    target_scale: Scale | None = None
    classes: tuple[Label, ...] = ()
    horizon: int = 0
    """A forecast predicts this many later steps. 0: a step's target is its own label."""
    last_only: bool = False
    """Only a sequence's last step is scored."""
    habits: dict[str, str] = field(default_factory=dict)
    """The source's record of how its files were spelled, which settles a new one that is too short to tell."""

    @property
    def outputs(self) -> int:
        """How many numbers the model gives at each step. A forecast's are ordered by lead, then by column."""
        return len(self.vocabulary or self.classes) or len(self.targets) * max(self.horizon, 1)

    @property
    def headline(self) -> str:
        """The metric that chooses the best weights."""
        return "perplexity" if self.vocabulary else "accuracy" if self.classes else "rmse"

    @property
    def end_of_sentence(self) -> int | None:
        return self.vocabulary.end_of_sentence if self.vocabulary else None

    @cached_property
    def target_features(self) -> list[int] | None:
        """Where a forecast's targets lie among the features; None if the labels hold the targets."""
        if self.horizon and set(self.targets) <= set(self.features):
            return [self.features.index(name) for name in self.targets]
        return None

    def check_inputs(self, dataset: Dataset) -> None:
        """Refuse data, read later, whose inputs are not those that this was fitted on."""
        stored, read = (f"{one.vocabulary.level}s" if one.vocabulary else list(one.features) for one in (self, dataset))
        if stored != read:
            raise UserError(f"The stored run reads {stored}, and this data has {read}. They must be the same.")
        if dataset.vocabulary != self.vocabulary:
            raise UserError("The stored run has another vocabulary than this data. They must be the same.")

    def check_range(self, dataset: Dataset) -> None:
        """Refuse a number that cannot be read or scored now, and not once the training is over."""
        if not self.input_scale:
            return
        limits = np.full(len(self.features), FARTHEST_INPUT)
        limits[self.target_features or []] = FARTHEST_TARGET
        for name, split in dataset.splits.items():
            for block in blocks(sequence.values for sequence in split):
                self.input_scale.check(block, self.features, f"The {name} split", limits)
            if self.target_scale and self.target_features is None:
                for block in blocks(one.labels for one in split if one.labels is not None):
                    self.target_scale.check(block.astype(float), self.targets, f"The {name} split", FARTHEST_TARGET)

    def steps(self, sequence: Sequence, number: int) -> Steps:
        """A sequence's inputs and truth, still in the data's units. Without labels, it has no targets."""
        values = sequence.values
        if self.vocabulary:
            return Steps(values[:-1], values[1:], number, sequence.first)
        absent = -1 if self.classes else np.nan
        if self.target_features is not None:
            truth = values
        elif sequence.labels is None or (self.last_only and sequence.unfinished):
            truth = np.full(1, absent) if self.classes else np.full((1, len(self.targets)), absent)
        else:
            truth = self._truth(sequence.labels, f"Sequence {sequence.id}")
        if len(truth) != len(values):
            truth = np.broadcast_to(truth, (len(values), *truth.shape[1:]))
        if sequence.warmup:
            truth = np.concatenate([np.full((sequence.warmup, *truth.shape[1:]), absent), truth[sequence.warmup :]])
        return Steps(values, truth, number, sequence.first)

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As `steps`, for a sequence that comes one step at a time."""
        for step in steps:
            inputs, label = step if isinstance(step, tuple) else (step, None)
            if self.target_features is not None:
                yield inputs, inputs
                continue
            try:
                truth = self._truth(np.asarray(label)[None], f"Sequence {number}")[0]
            except ValueError:
                known = f"one of {list(self.classes[:20])}. List every class in data.classes"
                raise SourceFailed(
                    f"data.train, sequence {number}: the target {np.asarray(label).tolist()} is not "
                    f"{known if self.classes else 'a number, as the first were. Yield one kind of target'}."
                ) from None
            yield inputs, truth

    def windows(self, raw: Iterable[Window]) -> Iterator[Window]:
        """Encode consecutive windows of `steps`. By window, this costs the same for any sequences, and copies none."""
        before: np.ndarray | float = 0.0
        for window in raw:
            window = self.encode(window, before)
            before = window.inputs[-1]
            yield window

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        """Standardise and fill the inputs, and mark the scored steps. `before` is the last row of inputs so far."""
        inputs, targets, scored = window.inputs, window.targets, window.scored
        if self.input_scale:
            inputs = fill_forward(_standardised(inputs, window, self.input_scale, self.features), window.start, before)
        if targets is not None and self.target_scale:
            if self.target_features is not None and self.targets != self.features:
                targets = targets[..., self.target_features]
                scored = scored & any_present(targets)
            targets = _standardised(targets, window, self.target_scale, self.targets).reshape(*scored.shape, -1)
        elif targets is not None:
            scored = scored & (targets >= 0)
            targets = np.where(scored, targets, 0).astype(np.int32)
        return replace(window, inputs=inputs, targets=targets, scored=scored & window.end if self.last_only else scored)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """[..., outputs] numbers in the data's units, as [..., K], or [..., horizon, K] for a horizon above 1."""
        if self.target_scale is None:
            return outputs
        if self.horizon > 1:
            outputs = outputs.reshape(*outputs.shape[:-1], self.horizon, len(self.targets))
        return self.target_scale.undo(outputs)

    def _truth(self, labels: np.ndarray, owner: str) -> np.ndarray:
        if not self.classes:
            return labels if labels.dtype.kind == "f" else labels.astype(np.float64)
        try:
            return np.array([self._codes[class_key(label)] for label in labels[:, 0].tolist()], np.int32)
        except KeyError as unknown:
            raise UserError(
                f"{owner} has the label {unknown}, which the training data lacks. "
                f"Its classes are {', '.join(map(str, self.classes[:20]))}. Train on data that holds every class."
            ) from None

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: -1} | {class_key(label): index for index, label in enumerate(self.classes)}

    def to_json(self) -> dict[str, Any]:
        record = asdict(self)
        for key in ("input_scale", "target_scale"):
            record[key] = record[key] and {name: column.tolist() for name, column in record[key].items()}
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Encoding:
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
        for key in ("input_scale", "target_scale"):
            values[key] = record[key] and Scale(np.array(record[key]["mean"]), np.array(record[key]["deviation"]))
        if words := record["vocabulary"]:
            values["vocabulary"] = Vocabulary(tuple(words["tokens"]), words["level"])
        return cls(**values)


def _standardised(values: np.ndarray, window: Window, scale: Scale, names: tuple[str, ...]) -> np.ndarray:
    """A generator's steps, and new data, are first seen here."""
    scaled = scale.apply(values)
    if np.isinf(scaled).any():
        scale.check(values[window.valid], names, "The data", FARTHEST_INPUT)
        scaled[~window.valid] = 0
    return scaled


def plain_label(label: Any) -> Label | None:
    """A class as JSON can hold it: None if missing, and a whole float as an integer."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode("utf-8", "replace")
    if label is None or label != label or label == "":
        return None
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, Label) else str(label)


def class_key(label: Any) -> str | None:
    """Under this key 3, 3.0 and "3" are one class, as two files may spell it."""
    plain = plain_label(label)
    return None if plain is None else str(plain)
