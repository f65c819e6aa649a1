"""The baseline `ridge`: one linear map from the recent steps to each lead and column."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.scaling import Scale
from seqexp.tasks.numbers import NumberTask, rmse

MAX_LAGS = 32
MAX_TERMS = 256
"""The ridge reads as many recent steps as give this many numbers."""
MAX_CELLS = 1 << 23
"""It is fitted on a sample of the training steps whose terms and targets are about this many numbers."""
_PIECE = 1_000
_STEPS_A_TERM = 20


def ridge_rmse(task: NumberTask, train: list[Sequence], test: list[Sequence]) -> float | None:
    """Its error on `test`. Where not all columns fit, the targets' own come first."""
    encoding = task.encoding
    numbers = [at for at, name in enumerate(encoding.features) if name not in encoding.categories]
    columns = list(dict.fromkeys([*(encoding.target_features or []), *numbers]))[:MAX_TERMS]
    if not columns:
        return None
    steps = sum(map(len, train))
    lags = max(min(MAX_LAGS, MAX_TERMS // len(columns), steps // (_STEPS_A_TERM * len(columns))), 1)
    sample = _sample(train, MAX_CELLS // (lags * len(columns) + encoding.outputs), lags, encoding.horizon)
    pairs = list(_recent(task, sample, lags, columns))
    if not pairs:
        return None
    weights = _solve(*(np.concatenate(parts, dtype=np.float64) for parts in zip(*pairs, strict=True)))
    units = np.tile(encoding.target_scale.deviation, encoding.horizon)
    scored = _recent(task, test, lags, columns)
    return rmse((terms @ weights[1:] + weights[0] - targets) * units for terms, targets in scored)


def _recent(
    task: NumberTask, sequences: list[Sequence], lags: int, columns: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For the scored steps of each window: `columns` of the last `lags` inputs as the model gets them, and the targets.

    Before its head, a sequence is taken to have stood at its first value.
    """
    before = np.zeros((1, 1, 1), np.float32)
    for window in task.scoring_windows(sequences):
        inputs = window.inputs[..., columns]
        before = before[:, window.carried_lanes(before.shape[1])]
        # In lockstep, a sequence starts only at a window's first step.
        before = np.where(window.start[0, :, None], inputs[0], before)
        rows = np.concatenate([np.broadcast_to(before, (lags, *inputs.shape[1:])), inputs])
        before = rows[-lags:]
        step, lane = np.nonzero(window.scored)
        terms = rows[step[:, None] + np.arange(1, lags + 1), lane[:, None]]
        yield terms.reshape(len(step), lags * len(columns)), window.scored_targets


def _sample(sequences: list[Sequence], steps: int, lags: int, horizon: int) -> list[Sequence]:
    """All of them if they have no more than `steps`, and otherwise pieces from all over them."""
    if sum(map(len, sequences)) <= steps:
        return sequences
    length = _PIECE + horizon
    starts = [(sequence, at) for sequence in sequences for at in range(0, len(sequence), length)]
    pieces = []
    for index in np.random.default_rng(0).permutation(len(starts)):
        whole, at = starts[index]
        span = slice(max(at - lags, 0), at + length)
        labels = whole.labels[span] if whole.labels is not None and len(whole.labels) > 1 else whole.labels
        pieces.append(Sequence(whole.id, whole.values[span], labels, warmup=at - span.start))
        steps -= len(pieces[-1])
        if steps <= 0:
            break
    return pieces


def _solve(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[1 + terms, outputs] weights, the intercept first, with a penalty of 1 on standardised terms.

    Each output lacks other targets, which scikit-learn's Ridge would need a whole fit each for.
    """
    scale = Scale.fit([terms], terms.shape[1])
    design = np.column_stack([np.ones(len(terms)), (terms - scale.mean) / scale.deviation])
    gram, missing = design.T @ design, np.isnan(targets)
    penalty = np.diag([1e-9] + [1.0] * terms.shape[1])
    weights = design.T @ np.where(missing, 0, targets)
    outputs: dict[bytes, list[int]] = {}
    for output, lacking in enumerate(missing.T):
        outputs.setdefault(np.packbits(lacking).tobytes(), []).append(output)
    for alike in outputs.values():
        left_out = design[missing[:, alike[0]]]
        weights[:, alike] = np.linalg.solve(gram - left_out.T @ left_out + penalty, weights[:, alike])
    weights[1:] /= scale.deviation[:, None]
    weights[0] -= scale.mean @ weights[1:]
    return weights
