"""Hold out the splits that the user did not give: whole sequences, or the end of each.

`by_sequence` and `in_time` do all the splitting. They see only offsets: the sequences lie one after another in a flat
array, which may be memory-mapped, and sequence i runs from `starts[i]` to `ends[i]`.

A stored run resumes only on the splits that it had, so any change to the rounding here needs a migration.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqexp.data.dataset import SPLITS, Sequence
from seqexp.data.source import Source
from seqexp.errors import UserError

WARMUP = 2_000
"""The most steps before a cut in time that warm the state. All of them would make each validation cost an epoch."""

Splits = dict[str, list[Sequence]]
Spans = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each split, the offsets at which its part of each sequence begins and ends. A part may be empty."""


class Cut(NamedTuple):
    """Where a held-out split begins, if a count of steps or a time says so in place of a fraction.

    Attributes:
        setting: The key and value that asked for it, for a message.
        steps: Its length: one for all sequences, or one for each.
        begins: Or else its first offset in each sequence.
        hint: What helps to choose another value. By default, the length of the longest sequence.
    """

    setting: str
    steps: int | np.ndarray = 0
    begins: np.ndarray | None = None
    hint: str = ""


def named_splits(source: Source) -> dict[str, str | None]:
    """What `source` names for each split that is to be read: always `train`, and the others where they are set."""
    return {name: getattr(source, name) for name in SPLITS if name == "train" or getattr(source, name)}


def held_out_fractions(source: Source, given: Collection[str]) -> dict[str, float]:
    """The fraction of the training data to hold out, for each split that is wanted and is not among the `given`."""
    wanted = {"valid": source.valid_share, "test": source.test_share}
    fractions = {name: fraction for name, fraction in wanted.items() if fraction and name not in given}
    if sum(fractions.values()) >= 1:
        raise UserError("data.valid_share and data.test_share leave nothing to train on. Lower them.")
    return fractions


def by_sequence(
    starts: np.ndarray, ends: np.ndarray, fractions: Mapping[str, float], seed: int, classes: list[object] | None = None
) -> Spans:
    """Hold out whole sequences at random. With each one's class, every split keeps the classes in proportion."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(starts)) if classes is None else _stratified_order(classes, rng)
    ranks = np.argsort(order)
    edges = [0, *_cut_points(len(order), fractions, "sequences").values(), len(order)]
    spans = {}
    for name, (low, high) in zip(["train", *fractions], pairwise(edges), strict=True):
        is_chosen = (low <= ranks) & (ranks < high)
        spans[name] = starts, np.where(is_chosen, ends, starts)
    return spans


def in_time(
    starts: np.ndarray,
    ends: np.ndarray,
    fractions: Mapping[str, float],
    cuts: Mapping[str, Cut] | None = None,
    times: np.ndarray | None = None,
    unit: str = "steps",
) -> Spans:
    """Hold out the end of each sequence: the test last, and validation before it.

    Args:
        starts: Each sequence's first offset.
        ends: The offset after each one's last step.
        fractions: The splits to hold out. A fraction is of the steps that a later split's cut has left.
        cuts: For those of them that are not set by their fraction.
        times: A number for each offset, which rises within a sequence. With them, a fraction cuts all sequences at
            one time. Without them, it cuts each by its own length.
        unit: What a step is called in a message.
    """
    cuts = cuts or {}
    uncut = {name: fraction for name, fraction in fractions.items() if name not in cuts}
    by_fraction: dict[str, np.ndarray] = {}
    edges = [ends]
    for name in reversed(list(fractions)):
        if name in cuts:
            begins = _begins_by_cut(starts, edges[0], name, cuts[name], longest=int((ends - starts).max()))
        else:
            by_fraction = by_fraction or _begins_by_fraction(starts, edges[0], uncut, times, unit)
            begins = by_fraction[name]
        edges.insert(0, np.minimum(begins, edges[0]))
    spans = dict(zip(["train", *fractions], pairwise([starts, *edges]), strict=True))
    for name, (begins, stops) in spans.items():
        if not np.any(begins < stops):
            raise UserError(f"data.split=time leaves no {name} steps in such short sequences. Use data.split=sequence.")
    return spans


def hold_out(
    source: Source, given: Splits, stratify: bool = False, steps: Mapping[str, int | None] | None = None
) -> Splits:
    """Take the validation and test data that were not given out of the training data.

    Whole sequences are drawn at random. A single sequence is cut in time order.

    Args:
        source: Gives `valid_share`, `test_share` and `seed`.
        given: The sequences under "train", and under "valid" and "test" where those were read.
        stratify: Keep the classes in proportion, by each sequence's last label.
        steps: Cut every sequence in time order, with so many steps for "valid" and for "test". None stands for that
            split's fraction of each sequence.

    Returns:
        The sequences of each split that exists, ready for `Dataset(**splits)`.
    """
    train = given["train"]
    fractions = held_out_fractions(source, [name for name, split in given.items() if split])
    if steps:
        fractions = {name: fraction for name, fraction in fractions.items() if steps.get(name) != 0}
    if not fractions or not train:
        return given
    lengths = np.array([len(sequence) for sequence in train])
    starts = np.zeros_like(lengths)  # each sequence has an array of its own

    if not steps and len(train) > 1:
        classes = [last_label(sequence) for sequence in train] if stratify else None
        drawn = by_sequence(starts, starts + 1, fractions, source.seed, classes)
        return given | {name: [train[index] for index in np.flatnonzero(ends)] for name, (_, ends) in drawn.items()}

    cuts = {name: _last_steps(name, steps.get(name), fractions[name], lengths) for name in fractions} if steps else {}
    splits = dict(given)
    for name, (begins, ends) in in_time(starts, lengths, fractions, cuts).items():
        spans = zip(train, begins.tolist(), ends.tolist(), strict=True)
        splits[name] = [part(sequence, begin, end) for sequence, begin, end in spans if begin < end]
    return splits


def part(sequence: Sequence, begin: int, end: int) -> Sequence:
    """Steps `begin` to `end` as a split's sequence, behind the earlier steps that warm its state."""
    head = max(begin - WARMUP, 0)
    labels = sequence.labels
    if labels is not None and len(labels) == len(sequence):
        labels = labels[head:end]
    return replace(
        sequence,
        values=sequence.values[head:end],
        labels=labels,
        times=None if sequence.times is None else sequence.times[head:end],
        warmup=begin - head,
        first=sequence.first + head,
        earlier=sequence.values[:head],
    )


def equal_rows(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which rows of [T,F] arrays are equal. A missing value equals another."""
    return ((one == other) | ((one != one) & (other != other))).all(axis=-1)


def last_label(sequence: Sequence) -> object:
    """The class by which a sequence is stratified."""
    return None if sequence.labels is None else sequence.labels[-1, 0]


def _last_steps(name: str, steps: int | None, fraction: float, lengths: np.ndarray) -> Cut:
    if steps is not None:
        return Cut(f"data.{name}_steps={steps}", steps)
    return Cut(f"data.{name}_share={fraction}", np.maximum(np.round(fraction * lengths).astype(int), 1))


def _cut_points(count: int, fractions: Mapping[str, float], unit: str, least: int = 1) -> dict[str, int]:
    """Where each held-out split begins in range(count), after training. Every split gets `least` or more."""
    sizes = {name: max(round(count * fraction), least) for name, fraction in fractions.items()}
    begin = count - sum(sizes.values())
    if begin < least:
        keys = " and ".join(f"data.{name}" for name in fractions)
        zeros = " ".join(f"data.{name}_share=0" for name in fractions)
        raise UserError(
            f"data.train has too few {unit} ({count}) to hold out {' and '.join(fractions)} data. "
            f"Give {keys}, or go without: {zeros}."
        )
    points = {}
    for name, size in sizes.items():
        points[name] = begin
        begin += size
    return points


def _begins_by_cut(starts: np.ndarray, ends: np.ndarray, name: str, cut: Cut, longest: int) -> np.ndarray:
    begins = np.maximum(ends - cut.steps, starts) if cut.begins is None else cut.begins
    for split, has_steps in ((name, begins < ends), ("train", starts < begins)):
        if not has_steps.any():
            hint = cut.hint or f"The longest series has {longest:,} steps"
            raise UserError(f"{cut.setting} leaves no {split} steps. {hint}: choose another value.")
    return begins


def _begins_by_fraction(
    starts: np.ndarray, ends: np.ndarray, fractions: Mapping[str, float], times: np.ndarray | None, unit: str
) -> dict[str, np.ndarray]:
    if len(starts) == 1 and times is None:
        points = _cut_points(int(ends[0] - starts[0]), fractions, unit, least=2)
        return {name: starts + point for name, point in points.items()}
    if times is None:
        begins = {}
        before = 1 - sum(fractions.values())
        for name, fraction in fractions.items():
            begins[name] = starts + np.round(before * (ends - starts)).astype(int)
            before += fraction
        return begins

    series = [times[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    ordered = np.sort(np.concatenate(series))
    points = _cut_points(len(ordered), fractions, unit, least=2)
    if len(set(ordered[[0, *points.values()]])) <= len(points):  # two splits would begin at the same time
        ordered = np.unique(ordered)
        points = _cut_points(len(ordered), fractions, "different times")
    return {
        name: starts + np.array([np.count_nonzero(own < ordered[point]) for own in series])
        for name, point in points.items()
    }


def _stratified_order(classes: list[object], rng: np.random.Generator) -> np.ndarray:
    """A random order in which every stretch holds the classes in proportion. It begins with a member of each class."""
    names = np.array([str(label) for label in classes])
    positions = np.empty(len(names))
    for name in np.unique(names):
        members = rng.permutation(np.flatnonzero(names == name))
        positions[members] = (np.arange(len(members)) + rng.random()) / len(members)
        positions[members[0]] = -1
    return np.argsort(positions, kind="stable")
