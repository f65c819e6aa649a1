"""Class labels and yes-or-no answers, however a file spells them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from seqexp.data.dataset import blocks

Label = str | int | float | bool
_ANSWERS = {"": np.nan, "0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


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


def yes_or_no(labels: np.ndarray) -> np.ndarray | None:
    """Labels as 1, 0 and NaN for a missing one. None if any is not yes or no, true or false, or 1 or 0."""
    given = labels.ravel().tolist()
    try:
        known = {label: _ANSWERS[(class_key(label) or "").lower()] for label in set(given) if label == label}
    except KeyError:
        return None
    return np.array([known.get(label, np.nan) for label in given], np.float32).reshape(labels.shape)


def all_answers(labels: Iterable[np.ndarray]) -> np.ndarray | None:
    """As `yes_or_no`, for the rows of many arrays."""
    found = []
    for block in blocks(labels):
        answers = yes_or_no(block)
        if answers is None:
            return None
        found.append(answers)
    return np.concatenate(found)


def is_one_hot(answers_NK: np.ndarray) -> bool:
    """Whether each row that has any answer has exactly one yes."""
    answered_N = ~np.isnan(answers_NK).all(axis=1)
    return bool((np.nansum(answers_NK[answered_N], axis=1) == 1).all())


def count_classes(labels: Iterable[np.ndarray]) -> Counter[str]:
    """How often each class stands in the first column of the arrays, by its `class_key`."""
    counts: Counter[str] = Counter()
    for block in blocks(labels):
        for label, count in Counter(block[:, 0].tolist()).items():
            if (key := class_key(label)) is not None:
                counts[key] += count
    return counts
