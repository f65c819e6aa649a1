"""Held-out data that repeats steps which the model has seen. Those are its history, and are not scored."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.splits import WARMUP, equal_rows, part
from seqexp.errors import UserError

_HEAD = 8
"""Without times, so many different values show a copy. Fewer may agree by chance."""
_AGREEMENT = 0.9
"""The fraction of the steps in which a copy agrees. A newer file may have corrected some."""


def without_repeats(dataset: Dataset, given: list[str], refit: bool) -> Dataset:
    """The dataset, with only new steps scored. `given` names the splits that were not held out of the training data."""
    if not given or dataset.vocabulary:
        return dataset
    if dataset.stream:
        dataset.doubts += _generator_doubts(dataset)
        return dataset
    valid = unseen(dataset.valid, dataset.train, "valid", dataset.notes) if "valid" in given else dataset.valid
    seen = dataset.train if "test" in given else []
    if refit or "valid" not in given:
        seen = seen + valid
    return replace(dataset, valid=valid, test=unseen(dataset.test, seen, "test", dataset.notes))


def unseen(split: list[Sequence], seen: list[Sequence], name: str, notes: list[str]) -> list[Sequence]:
    """`split`, in which each sequence is scored from the step after the last one that it repeats of the `seen`."""
    series = _Series(seen)
    repeats = [series.repeated_steps(_scored_part(sequence)) for sequence in split]
    kept = []
    for sequence, count in zip(split, repeats, strict=True):
        if not count:
            kept.append(sequence)
        elif sequence.warmup + count < len(sequence):
            kept.append(part(sequence, sequence.warmup + count, len(sequence)))
    if split and (not kept or all(map(series.has_twin, split))):
        raise UserError(
            f"The model is fitted on every step of the {name} split, so its score would say nothing about new data. "
            f"Give later steps or other series as data.{name}, or leave that key out."
        )
    if any(repeats):
        notes.append(
            f"The {name} split repeats {sum(repeats):,} steps that the model is fitted on. They are not scored."
        )
    return kept


def are_copies(sequences: list[Sequence], seen: list[Sequence]) -> list[bool]:
    """Whether each sequence repeats steps of the `seen`."""
    series = _Series(seen)
    return [series.has_twin(sequence) or series.repeated_steps(sequence) > 0 for sequence in sequences]


def _scored_part(sequence: Sequence) -> Sequence:
    if not sequence.warmup:
        return sequence
    arrays = {name: getattr(sequence, name) for name in ("values", "labels", "times")}
    by_step = {name: rows for name, rows in arrays.items() if rows is not None and len(rows) == len(sequence)}
    return replace(sequence, warmup=0, **{name: rows[sequence.warmup :] for name, rows in by_step.items()})


def _generator_doubts(dataset: Dataset) -> list[str]:
    """Only a generator's first steps are known, so its repeats cannot be left out."""
    series = _Series(dataset.train)
    splits = dataset.splits | {name: split.head for name, split in dataset.pending.items()}
    return [
        f"data.{name} gives the same steps as data.train, so its score would say nothing about new data. "
        "Give the function a seed parameter and use it, or name another function."
        for name in ("valid", "test")
        if any(map(series.repeated_steps, splits.get(name, [])))
    ]


class _Series:
    """The sequences that were seen, to be found by their id or by their first values."""

    def __init__(self, seen: list[Sequence]) -> None:
        self.parts: dict[str, list[Sequence]] = defaultdict(list)
        self.by_head: dict[bytes, str] = {}
        for sequence in seen:
            self.parts[sequence.id].append(sequence)
            if not sequence.first:
                self.by_head[_head(sequence)] = sequence.id

    def repeated_steps(self, later: Sequence) -> int:
        """The steps of `later` up to the last one that was seen."""
        if not len(later):
            return 0
        named = next(iter(self.parts)) if len(self.parts) == 1 else later.id  # two files of one series differ in name
        ends = [0]
        for name in {named, self.by_head.get(_head(later), named)}:
            parts = self.parts.get(name, [])
            if later.times is not None and parts and all(_has_such_times(past, later.times) for past in parts):
                shared = [_shared_times(past, later) for past in parts]
                needs_variety = name != named
            else:
                shared, needs_variety = _shared_positions(parts, later), True
            found = [_repeated(past, later, *steps) for past, steps in zip(parts, shared, strict=True)]
            steps = np.concatenate([np.zeros(0, int), *found])
            if len(steps) and (not needs_variety or len(np.unique(later.values[steps])) >= _HEAD):
                ends.append(int(steps.max()) + 1)
        return max(ends)

    def has_twin(self, later: Sequence) -> bool:
        """Whether a sequence with the same id ends as `later` does. Of one among many, that may be chance."""
        for past in self.parts.get(later.id, []):
            steps = np.arange(len(past))
            is_as_long = past.first + len(past) == len(later) and not later.warmup
            if is_as_long and later.times is None and _agree(past, later, steps, steps + past.first).all():
                return True
        return False


def _head(sequence: Sequence) -> bytes:
    return sequence.values[:_HEAD].astype(float).tobytes()


def _has_such_times(sequence: Sequence, times: np.ndarray) -> bool:
    if sequence.times is None:
        return False
    kinds = {sequence.times.dtype.kind, times.dtype.kind}
    return len(kinds) == 1 or kinds <= set("iuf")


def _shared_times(past: Sequence, later: Sequence) -> tuple[np.ndarray, np.ndarray]:
    assert past.times is not None and later.times is not None
    _, past_steps, later_steps = np.intersect1d(past.times, later.times, return_indices=True)
    return past_steps, later_steps


def _shared_positions(parts: list[Sequence], later: Sequence) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each part of a series, its steps that `later` would share, and those of `later`."""
    begin = _first_position(parts, later.values[:_HEAD])
    shared = []
    for past in parts:
        positions = np.arange(max(past.first, begin), min(past.first + len(past), begin + len(later)))
        shared.append((positions - past.first, positions - begin))
    return shared


def _first_position(parts: list[Sequence], head: np.ndarray) -> int:
    """Where a series first has the rows of `head`, or else 0. In one that repeats itself, that would be chance."""
    for past in parts:
        places = np.flatnonzero(equal_rows(past.values[: max(len(past) - len(head) + 1, 0)], head[0]))
        for step in range(1, len(head)):
            places = places[equal_rows(past.values[places + step], head[step])]
        if len(places):
            position = past.first + int(places[0])
            return 0 if not position or _repeats_itself(past.values[-WARMUP:]) else position
    return 0


def _repeats_itself(values: np.ndarray) -> bool:
    """Whether some stretch comes twice, as in a rounded reading with a daily cycle."""
    stretches = [values[step : step + _HEAD].tobytes() for step in range(len(values) - _HEAD + 1)]
    return len(set(stretches)) < len(stretches)


def _repeated(past: Sequence, later: Sequence, past_steps: np.ndarray, later_steps: np.ndarray) -> np.ndarray:
    """The `later_steps` that equal the `past_steps`, if nearly all do."""
    if not len(later_steps):
        return later_steps
    agree = _agree(past, later, past_steps, later_steps)
    # Two series that are mostly 0 agree at most steps, so only those count at which one of them changes.
    both = np.hstack([past.values[past_steps], later.values[later_steps]])
    changes = np.r_[True, ~equal_rows(both[1:], both[:-1])]
    return later_steps[agree] if agree[changes].mean() >= _AGREEMENT else later_steps[:0]


def _agree(past: Sequence, later: Sequence, past_steps: np.ndarray, later_steps: np.ndarray) -> np.ndarray:
    agree = equal_rows(past.values[past_steps], later.values[later_steps])
    if past.labels is not None and later.labels is not None:
        labels = past.labels.take(past_steps, axis=0, mode="clip"), later.labels.take(later_steps, axis=0, mode="clip")
        agree &= equal_rows(*labels)
    return agree
