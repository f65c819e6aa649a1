"""The one type in which data, model and trainer meet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Window:
    """T steps of B lanes, time-major."""

    inputs: np.ndarray
    """[T,B] token ids or scalars, or [T,B,F] features."""
    targets: np.ndarray | None
    """[T,B] or [T,B,K]. A missing number is NaN."""
    valid: np.ndarray
    """[T,B]: a real step. On any other, the state stands still."""
    scored: np.ndarray
    """[T,B]: the loss counts this step. Without targets, the same as `valid`."""
    start: np.ndarray
    """[T,B]: a sequence's first step in this lane."""
    end: np.ndarray
    """[T,B]: a sequence's last step in this lane."""
    sequence: np.ndarray
    """[T,B]: the sequence's index in its split, before any shuffling; -1 on padding."""
    position: np.ndarray
    """[T,B]: the step's index in its sequence; -1 on padding."""
