"""What a dataset holds, as JSON values: the substance of `describe`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.base.plain_text import override
from seqexp.data.batching.auto import Auto
from seqexp.data.batching.options import Batching, Contiguous, Lockstep, Packed
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.labels import count_classes


def summarise(dataset: Dataset, encoding: Encoding | None, batching: Batching) -> dict[str, Any]:
    """The splits, columns and padding of a dataset.

    Steps that only warm the state belong to an earlier split, and are counted there.
    """
    sequences = [sequence for split in dataset.splits.values() for sequence in split]
    summary: dict[str, Any] = {
        "task": encoding and encoding.task,
        "splits": {name: _sizes(split) for name, split in dataset.splits.items()},
        "features": _columns((sequence.values[sequence.warmup :] for sequence in sequences), dataset.features),
    }
    for name, levels in dataset.categories.items():
        column = dataset.features.index(name)
        codes = np.concatenate([sequence.values[sequence.warmup :, column] for sequence in sequences])
        unseen, *counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(levels) + 1).tolist()
        found = {"levels": dict(zip(levels, counts, strict=True)), "unseen": unseen}
        summary.setdefault("categories", {})[name] = found | {"missing": summary["features"].pop(name)["missing"]}
    labels = [_own_labels(sequence) for sequence in sequences if sequence.labels is not None]
    if encoding is None or encoding.target_features:  # no task says what the labels are
        are_numbers = all(label.dtype.kind == "f" for label in labels)
    else:
        are_numbers = encoding.predicts == "numbers"
    if labels and are_numbers:
        summary["targets"] = _columns(labels, dataset.label_names)
    elif labels and len(dataset.label_names) == 1:
        summary["classes"] = dict(count_classes(labels).most_common())
    no_input = 1 if dataset.vocabulary and not labels else 0  # a language model's last token is only a target
    lengths = [len(sequence) - no_input for sequence in dataset.train]
    return summary | {
        "padding": _padding(np.array(lengths), batching, bool(encoding and encoding.last_only)),
        "decided": dataset.decided,
        "notes": decision_notes(dataset) + dataset.notes,
        "warnings": dataset.warnings,
        "facts": dataset.facts,
    }


def decision_notes(dataset: Dataset) -> list[str]:
    """A line with the keys that the source decided, ready to paste. Of those that found nothing, only the time."""
    keys = [_setting(key, value) for key, value in dataset.decided.items() if value not in (None, "none", [])]
    if dataset.decided.get("time") == "none" and dataset.train[0].times is None:
        keys.append("data.time=none  # no time was found, so the file's order is used")
    return [f"Decided from the data: {' '.join(keys)}"] if keys else []


def _setting(key: str, value: Any) -> str:
    if isinstance(value, list):
        return override(key, map(str, value))
    needs_no_quotes = isinstance(value, int) or re.fullmatch(r"\d+[a-z]+|\.", str(value))  # as 15min, or a point
    return f"data.{key}={value}" if needs_no_quotes else override(key, str(value))


def window_warnings(dataset: Dataset, encoding: Encoding, window: int) -> list[str]:
    """Warn of a window that is too short: a target at the last step trains only that window's steps."""
    longer = [len(sequence) for sequence in dataset.train if len(sequence) > window] if encoding.last_only else []
    if not longer:
        return []
    return [
        f"Only a sequence's last step is scored, and {len(longer):,} of {len(dataset.train):,} training sequences are "
        f"longer than the window of {window} steps: no gradient reaches their earlier steps. "
        f"Use batching=lockstep batching.window={max(longer)}, or task.scored=every."
    ]


def _own_labels(sequence: Sequence) -> np.ndarray:
    assert sequence.labels is not None
    return sequence.labels[sequence.warmup :] if len(sequence.labels) > 1 else sequence.labels


def _sizes(split: list[Sequence]) -> dict[str, Any]:
    lengths = [len(sequence) - sequence.warmup for sequence in split]
    spread = {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)}
    return {"sequences": len(lengths), "steps": sum(lengths), "lengths": spread}


@np.errstate(invalid="ignore")
def _columns(arrays: Iterable[np.ndarray], names: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    rows = 0
    total, present = np.zeros(len(names)), np.zeros(len(names), int)
    low, high = np.full(len(names), np.nan), np.full(len(names), np.nan)
    for block in blocks(arrays if names else ()):
        columns = np.ascontiguousarray(block.T, np.float64)
        total += np.nansum(columns, axis=1)
        present += np.sum(~np.isnan(columns), axis=1)
        low = np.fmin(low, np.fmin.reduce(columns, axis=1))
        high = np.fmax(high, np.fmax.reduce(columns, axis=1))
        rows += len(block)
    statistics = {"mean": total / np.maximum(present, 1), "min": low, "max": high}
    return {
        name: {key: float(values[at]) if present[at] else None for key, values in statistics.items()}
        | {"missing": rows - int(present[at])}
        for at, name in enumerate(names)
    }


def _padding(lengths: np.ndarray, batching: Batching, last_only: bool) -> dict[str, dict[str, Any]]:
    """For each batching that suits the training data: an epoch's windows, and the fraction of them that is padding."""
    kinds = (Contiguous, Lockstep, Packed) if len(lengths) == 1 else (Lockstep, Packed)
    options = {kind.name: batching.as_kind(kind) for kind in kinds}
    if len(lengths) > 1:
        auto = batching if isinstance(batching, Auto) else batching.as_kind(Auto)
        options["auto"] = auto.for_lengths(lengths, last_only, [])
    found = {}
    for name, option in options.items():
        layout = replace(option, stride=None).layout(lengths, np.random.default_rng(0))
        windows = math.ceil(layout.rows / option.window)
        cells = windows * option.size * option.window
        found[name] = {"windows": windows, "share": 1 - int(layout.length.sum()) / cells if cells else 0.0}
    return found
