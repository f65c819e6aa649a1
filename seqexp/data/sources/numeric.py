"""What the sources of unnamed numbers share: their columns are f0, f1, ..., and the user picks among them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from seqexp.base.bounds import Whole
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sliding_windows import find_overlap, series_edges, split_windows
from seqexp.data.source import Source, TargetRole
from seqexp.data.splits import Splits, held_out_fractions, hold_out
from seqexp.errors import UserError

Names = list[str | int] | str | int | None


@dataclass(frozen=True)
class Columns:
    """Which of the data's columns the model reads, and which become labels."""

    width: int
    features: list[int]
    labels: list[int]
    forecast: list[int]

    def pick(self, sequences: list[Sequence]) -> list[Sequence]:
        """Keep the chosen features, and move the chosen targets to the labels."""
        if not self.labels and self.features == list(range(self.width)):
            return sequences
        features, labels = _index(self.features), _index(self.labels)
        return [
            replace(
                series,
                values=series.values[:, features],
                labels=series.values[:, labels] if self.labels else series.labels,
            )
            for series in sequences
        ]

    def naming(self) -> dict[str, Any]:
        """The fields of a `Dataset` that name these columns."""
        return {
            "features": _names(self.features),
            "label_names": _names(self.labels),
            "forecast": _names(self.forecast),
        }


@dataclass(frozen=True, kw_only=True)
class Numeric(Source):
    """A source whose columns have no names of their own.

    Args:
        features: Input columns, as in `[f0,f2]` or `[0,2]`. null means all except labels.
        target: Columns to forecast (null means all), or the label columns for regression or classification.
    """

    features: Names = None
    target: Names = None

    def columns(self, first: Sequence) -> Columns:
        """Work out from `features`, `target` and its role what each column of `first` is for."""
        width = first.values.shape[1]
        target = _indices(self.target, width, "data.target")
        labelled = self.reads_labels
        if target and labelled and first.labels is not None:
            raise UserError("data.target names a feature, but this data has labels of its own. Leave it out.")
        features = _indices(self.features, width, "data.features") or [
            index for index in range(width) if not (labelled and index in target)
        ]
        if labelled and (not features or set(features) & set(target)):
            raise UserError(
                "data.target is a label, so the model may not read it, and needs another feature to read. "
                "Set data.features to other columns, or use task=forecast."
            )
        if self.target_role == "series":
            features += [index for index in target if index not in features]
        return Columns(width, features, [] if set(target) <= set(features) else target, [] if labelled else target)

    def dataset(self, given: Splits, notes: list[str]) -> Dataset:
        """Pick the columns, and hold out the splits that are not `given`."""
        check_alike(given, self.target_role, bool(_listed(self.target)))
        columns = self.columns(given["train"][0])
        given = {name: columns.pick(sequences) for name, sequences in given.items()}
        labels = given["train"][0].labels
        discrete = labels is not None and labels.dtype.kind != "f"
        classes = self.target_role == "class" or (discrete and self.target_role != "number")
        splits: dict[str, Any] = self.split(given, stratify=classes and not columns.forecast, notes=notes)
        return Dataset(**splits, **columns.naming(), notes=notes)

    def split(self, given: Splits, stratify: bool, notes: list[str]) -> Splits:
        """`given`, and the splits that are held out of it."""
        return hold_out(self, given, stratify)

    def as_trained(self, sequences: list[Sequence], encoding: Encoding, owner: str, scored: bool) -> list[Sequence]:
        """New data with the run's columns. Unless it is to be `scored`, it may lack the targets."""
        if not sequences:
            raise UserError(f"{owner} holds no step. Name data that does.")
        width, wanted = sequences[0].values.shape[1], len(encoding.features)
        picked = bool(_listed(self.features)) or (bool(_listed(self.target)) and encoding.target_features is None)
        if width != wanted:
            columns = self.columns(sequences[0]) if picked else None
            if columns is None or _names(columns.features) != encoding.features:
                raise UserError(
                    f"{owner} has {width} features, and the run was trained on {wanted}. Give the same columns."
                )
            sequences = columns.pick(sequences)
        elif picked and set(encoding.features) == set(_names(list(range(width)))):  # all of them, in another order
            sequences = Columns(width, _indices(list(encoding.features), width, owner), [], []).pick(sequences)
        labels = sequences[0].labels
        if encoding.target_features is None and (labels is not None or scored):
            _check_labels(labels, len(encoding.targets), not encoding.classes, owner)
        return sequences


@dataclass(frozen=True, kw_only=True)
class Recorded(Numeric):
    """Numbers from files.

    Args:
        valid_steps: Hold out this many steps per sequence for validation, instead of a fraction.
        test_steps: Hold out this many final steps per sequence for testing, instead of a fraction.
        overlap: Steps shared by consecutive sequences that are sliding windows of one series. See
            docs/data.md#sliding-windows.
    """

    valid_steps: Whole | None = None
    test_steps: Whole | None = None
    overlap: Whole | Literal["auto"] = "auto"

    def split(self, given: Splits, stratify: bool, notes: list[str]) -> Splits:
        """`given`, and the splits that are held out of it."""
        fractions = held_out_fractions(self, given)
        fractions = {name: fraction for name, fraction in fractions.items() if getattr(self, f"{name}_steps") != 0}
        if fractions:
            overlap = find_overlap(given["train"]) if self.overlap == "auto" else self.overlap
            if overlap:
                return given | self._split_windows(given["train"], overlap, fractions, stratify, notes)
        if self.valid_steps is None and self.test_steps is None:
            return hold_out(self, given, stratify)
        splits = hold_out(self, given, steps={"valid": self.valid_steps, "test": self.test_steps})
        count = len(given["train"])
        if short := count - len(splits["train"]):
            notes.append(f"{short:,} of {count:,} series are too short to keep a step for training.")
        return splits

    def _split_windows(
        self, windows: list[Sequence], overlap: int, fractions: dict[str, float], stratify: bool, notes: list[str]
    ) -> Splits:
        if self.valid_steps or self.test_steps:
            raise UserError(
                f"Each sequence shares {overlap:,} steps with the next, so its last steps are trained on there. "
                "Leave out data.valid_steps and data.test_steps, or give the series itself."
            )
        edges = series_edges(windows, overlap) if self.overlap == "auto" else np.array([0, len(windows)])
        splits = split_windows(windows, overlap, edges, fractions, self.seed, stratify)
        notes.append(
            f"The sequences are sliding windows of {len(edges) - 1:,} series, and each shares {overlap:,} steps with "
            f"the next. They are split in order, and {len(windows) - sum(map(len, splits.values())):,} are left out "
            "so that no two splits share a step."
        )
        return splits


def check_alike(given: Splits, role: TargetRole, has_target: bool) -> None:
    """Every split has steps, and the training data's features and kind of labels."""
    for name, sequences in given.items():
        if not sequences:
            raise UserError(f"data.{name} holds no step. Name data that does.")
        first, model = sequences[0], given["train"][0]
        if first.values.shape[1] != model.values.shape[1]:
            raise UserError(
                f"data.{name} has {first.values.shape[1]} features, and data.train has {model.values.shape[1]}. "
                "Give every split the same columns."
            )
        if model.labels is not None and role not in ("future", "series") and not has_target:
            numbers = role == "number" or (role == "auto" and model.labels.dtype.kind == "f")
            _check_labels(first.labels, model.labels.shape[1], numbers and name != "train", f"data.{name}")


def _check_labels(labels: np.ndarray | None, width: int, numbers: bool, owner: str) -> None:
    if labels is None:
        raise UserError(
            f"{owner} has no targets, and the training data has. Give it the same kind; "
            "for arrays, with data.valid_labels or data.test_labels."
        )
    if labels.shape[1] != width:
        raise UserError(f"{owner} has {labels.shape[1]} columns of targets, and training had {width}. Give the same.")
    try:
        labels.astype(float if numbers else labels.dtype)
    except ValueError:
        raise UserError(f"{owner} has targets that are not numbers, unlike the training data. Give numbers.") from None


def _listed(names: Names) -> list[str | int]:
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def _indices(names: Names, width: int, key: str) -> list[int]:
    indices = []
    for name in _listed(names):
        digits = str(name).removeprefix("f")
        if not digits.isdecimal() or int(digits) >= width:
            choice = f"Choose from f0 to f{width - 1}." if width > 1 else "The only one is f0."
            raise UserError(f'{key}: there is no feature "{name}". {choice}')
        indices.append(int(digits))
    return list(dict.fromkeys(indices))


def _names(indices: list[int]) -> tuple[str, ...]:
    return tuple(f"f{index}" for index in indices)


def _index(indices: list[int]) -> slice | list[int]:
    """A slice where one will do, for that leaves a mapped array on disk."""
    run = indices and indices == list(range(indices[0], indices[0] + len(indices)))
    return slice(indices[0], indices[-1] + 1) if run else indices
