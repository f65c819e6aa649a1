"""Hold out the splits that the user did not give."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import replace

import numpy as np

from seqexp.data.dataset import SPLITS, Sequence
from seqexp.data.source import Source
from seqexp.errors import UserError

WARMUP = 2_000
"""The most steps before a cut in time that warm the state. All of them would make each validation cost an epoch."""

Splits = dict[str, list[Sequence]]


def named_splits(source: Source) -> dict[str, str | None]:
    """What `source` names for each split that is to be read: always `train`, and the others where they are set."""
    return {name: getattr(source, name) for name in SPLITS if name == "train" or getattr(source, name)}


def missing_shares(source: Source, given: Mapping[str, Sized]) -> dict[str, float]:
    """The share of the training data to hold out, for each split that is wanted and was not given."""
    wanted = {"valid": source.valid_share, "test": source.test_share}
    shares = {name: share for name, share in wanted.items() if share and not given.get(name)}
    if sum(shares.values()) >= 1:
        raise UserError("data.valid_share and data.test_share leave nothing to train on. Lower them.")
    return shares


def cut_points(count: int, shares: dict[str, float], unit: str, least: int = 1) -> dict[str, tuple[int, int]]:
    """Divide range(count) in order: training, then each held-out split. Each gets `least` or more."""
    sizes = {name: max(round(count * share), least) for name, share in shares.items()}
    at = count - sum(sizes.values())
    if at < least:
        keys = " and ".join(f"data.{name}" for name in shares) or "data.train"
        cure = f"Give {keys}, or go without: {' '.join(f'data.{name}_share=0' for name in shares)}."
        purpose = f"to hold out {' and '.join(shares)} data. {cure}" if shares else "to train on. Give more data."
        raise UserError(f"data.train has too few {unit} ({count}) {purpose}")
    spans = {"train": (0, at)}
    for name, size in sizes.items():
        spans[name] = (at, at + size)
        at += size
    return spans


def hold_out(source: Source, given: Splits, stratify: bool = False) -> Splits:
    """Take the validation and test data that were not given out of the training data.

    Whole sequences are drawn at random. A single sequence is cut in time order.

    Args:
        source: Gives `valid_share`, `test_share` and `seed`.
        given: The sequences under "train", and under "valid" and "test" where those were read.
        stratify: Keep the classes in proportion, by each sequence's last label.

    Returns:
        The sequences of each split that exists, ready for `Dataset(**splits)`.
    """
    shares, train = missing_shares(source, given), given["train"]
    if not shares or not train:
        return given
    if len(train) == 1:
        spans = cut_points(len(train[0]), shares, "steps", least=2)
        return given | {name: [part(train[0], *span)] for name, span in spans.items()}
    rng = np.random.default_rng(source.seed)
    order = _stratified(train, rng) if stratify else rng.permutation(len(train))
    spans = cut_points(len(train), shares, "sequences")
    return given | {name: [train[index] for index in np.sort(order[a:b])] for name, (a, b) in spans.items()}


def hold_out_ends(source: Source, given: Splits, steps: Mapping[str, int | None], notes: list[str]) -> Splits:
    """As `hold_out`, but cut the last `steps` off each sequence, or its share for a split that has none."""
    shares = {name: share for name, share in missing_shares(source, given).items() if steps[name] != 0}
    lengths = np.array([len(sequence) for sequence in given["train"]])
    ends, splits = lengths, {}
    for name in (*reversed(shares), "train"):
        sizes = ends if name == "train" else steps[name] or np.maximum(np.round(shares[name] * lengths).astype(int), 1)
        begins = np.maximum(ends - sizes, 0)
        spans = zip(given["train"], begins.tolist(), ends.tolist(), strict=True)
        splits[name], ends = [part(sequence, begin, end) for sequence, begin, end in spans if begin < end], begins
    if not splits["train"]:
        keys = " ".join(f"data.{name}_steps={steps[name]}" for name in shares if steps[name])
        raise UserError(
            f"{keys} leaves no train steps. The longest series has {lengths.max():,} steps: hold out fewer."
        )
    if short := len(lengths) - len(splits["train"]):
        notes.append(f"{short:,} of {len(lengths):,} series are too short to keep a step for training.")
    return given | splits


def part(sequence: Sequence, begin: int, end: int) -> Sequence:
    """Steps `begin` to `end` as a split's sequence, behind the earlier steps that warm its state."""
    head = max(begin - WARMUP, 0)
    labels, times = sequence.labels, sequence.times
    return replace(
        sequence,
        values=sequence.values[head:end],
        labels=labels[head:end] if labels is not None and len(labels) == len(sequence) else labels,
        times=None if times is None else times[head:end],
        warmup=begin - head,
        first=sequence.first + head,
        earlier=sequence.values[:head],
    )


def _stratified(sequences: list[Sequence], rng: np.random.Generator) -> np.ndarray:
    """A random order in which every stretch holds the classes in proportion, and each class's first comes first."""
    classes = np.array([str(None if s.labels is None else s.labels[-1, 0]) for s in sequences])
    place = np.empty(len(sequences))
    for name in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == name))
        place[members] = (np.arange(len(members)) + rng.random()) / len(members)
        place[members[0]] = -1
    return np.argsort(place, kind="stable")
