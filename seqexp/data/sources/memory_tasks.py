"""The classic tests of memory. Each function makes one sequence: its [T,F] inputs, and its labels."""

from __future__ import annotations

import string

import numpy as np

Example = tuple[np.ndarray, np.ndarray]
_LETTERS = np.array(list(string.ascii_uppercase))


def adding(length: int, rng: np.random.Generator) -> Example:
    """Numbers from 0 to 1, beside a mark on one in each half. The target is their sum (Hochreiter and Schmidhuber)."""
    numbers, marks = rng.random(length), np.zeros(length)
    marks[[rng.integers(length // 2), rng.integers(length // 2, length)]] = 1
    return np.column_stack([numbers, marks]), np.array([[numbers @ marks]])


def copying(length: int, items: int, letters: int, rng: np.random.Generator) -> Example:
    """`items` letters, blanks, and a signal in the last column. The `items` steps after it are to repeat them."""
    shown, values, labels = rng.integers(letters, size=items), np.zeros((length, letters + 1)), np.full((length, 1), "")
    values[np.arange(items), shown] = values[-items - 1, -1] = 1
    labels[-items:, 0] = _LETTERS[shown]
    return values, labels


def parity(length: int, rng: np.random.Generator) -> Example:
    """Bits. The target says whether the count of ones is even or odd."""
    bits = rng.integers(2, size=(length, 1))
    return bits, np.array([["odd" if bits.sum() % 2 else "even"]], "U4")


def associative(length: int, items: int, letters: int, rng: np.random.Generator) -> Example:
    """`items` steps among blanks hold a key and a letter. The last holds one of the keys alone, and asks its letter."""
    steps, keys = (rng.choice(count, items, replace=False) for count in (length - 1, letters))
    shown, values = rng.integers(letters, size=items), np.zeros((length, 2 * letters))
    values[steps, keys] = values[steps, letters + shown] = values[-1, keys[0]] = 1
    return values, _LETTERS[shown[:1], None]
