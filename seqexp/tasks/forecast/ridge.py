"""Simple predictors, scored on exactly the model's targets: a model that loses to one has learned nothing of use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import singledispatch

import numpy as np

from seqexp.data.carry import Stateful
from seqexp.data.dataset import Sequence, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import ClassEncoding, ForecastEncoding, LabelEncoding, NumberEncoding
from seqexp.data.scaling import Scale
from seqexp.tasks.forecast.naive import naive_backtest, naive_forecasts
from seqexp.tasks.forecast.seasonality import calendar_seasons
from seqexp.tasks.forecast.task import SeriesEncoding
from seqexp.training.feed import evaluation_batches

MAX_LAGS = 32
MAX_TERMS = 256
"""The ridge reads as many recent steps as give this many numbers."""
MAX_CELLS = 1 << 23
"""It is fitted on a sample of the training steps whose terms and targets are about this many numbers."""
_PIECE = 1_000
_OF_M4 = ("mase", "smape")
MEASURED_IN = dict.fromkeys(("last_value", "seasonal_naive", "ridge", "mean"), "rmse") | {"majority": "accuracy"}
MEASURED_IN |= {f"seasonal_naive_{metric}": metric for metric in _OF_M4}
"""The model's metric that each baseline's score compares with."""

Scores = dict[str, float | None]


def score_baselines(train: list[Sequence], scored: list[Sequence], encoding: Encoding) -> dict[str, float]:
    """Each baseline's score on `scored`, fitted on `train`. There are none for text, or with no target."""
    return {name: score for name, score in _scores(encoding, train, scored).items() if score is not None}


def defeats(metrics: dict[str, float], baselines: dict[str, float], higher_is_better: tuple[str, ...]) -> list[str]:
    """A plain sentence for each baseline that a model with these test `metrics` does not beat."""
    found = []
    for name, score in baselines.items():
        model = metrics.get(metric := MEASURED_IN[name])
        if model is not None and not (model > score if metric in higher_is_better else model < score):
            found.append(
                f"The model {'does no better than' if model == score else 'loses to'} the "
                f"{name.removesuffix(f'_{metric}')} baseline: "
                f"its test {metric} is {model:.4g}, and the baseline's is {score:.4g}."
                + " smape counts any miss of a 0 as 200, so judge data with zeros by mase."
                * (metric == "smape")
            )
    return found


@singledispatch
def _scores(encoding: Encoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    return {}


@_scores.register
def _of_forecast(encoding: ForecastEncoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    scores = {"last_value": _naive(scored, encoding, 1), "ridge": _ridge(train, scored, encoding)}
    seasons = calendar_seasons(train)
    return scores | {"seasonal_naive": _naive(scored, encoding, seasons[0]) if seasons else None}


@_scores.register
def _of_series(encoding: SeriesEncoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    seasonal = naive_backtest(scored, encoding, encoding.season).overall()
    scores: Scores = {"last_value": _naive(scored, encoding, 1), "seasonal_naive": seasonal["rmse"]}
    return scores | {f"seasonal_naive_{metric}": seasonal[metric] for metric in _OF_M4}


@_scores.register
def _of_classes(encoding: ClassEncoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    learned, found = _class_counts(train, encoding), _class_counts(scored, encoding)
    return {"majority": float(found[learned.argmax()] / found.sum()) if found.any() else None}


@_scores.register
def _of_labels(encoding: LabelEncoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    commonest, right, count = np.reshape(encoding.counts, (2, -1)).argmax(0), 0, 0
    for block in _truth(scored, encoding):
        right, count = right + int((block == commonest).sum()), count + int((~np.isnan(block)).sum())
    return {"majority": right / count if count else None}


@_scores.register
def _of_numbers(encoding: NumberEncoding, train: list[Sequence], scored: list[Sequence]) -> Scores:
    mean = Scale.fit(_truth(train, encoding), len(encoding.targets)).mean
    return {"mean": _rmse(block - mean for block in _truth(scored, encoding))}


def _truth(sequences: list[Sequence], encoding: Encoding) -> Iterator[np.ndarray]:
    """The labels of the steps that are scored, with the missing ones still among them."""
    truths = (encoding.steps(sequence, 0).truth for sequence in sequences)
    return blocks(truth[-1:] if encoding.last_only else truth for truth in truths if truth is not None)


def _class_counts(sequences: list[Sequence], encoding: Encoding) -> np.ndarray:
    counts = np.zeros(len(encoding.classes), int)
    for codes in _truth(sequences, encoding):
        counts += np.bincount(codes[codes >= 0], minlength=len(counts))
    return counts


def _rmse(errors: Iterable[np.ndarray]) -> float | None:
    squares, count = 0.0, 0
    for error in errors:
        squares += float(np.nansum(np.square(error, dtype=np.float64)))
        count += int(np.sum(~np.isnan(error)))
    return (squares / count) ** 0.5 if count else None


def _recent(
    sequences: list[Sequence], encoding: Encoding, lags: int, columns: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For the scored steps of each window: `columns` of the last `lags` inputs as the model gets them, and the targets.

    Before its head, a sequence is taken to have stood at its first value.
    """
    before = np.zeros((1, 1, 1), np.float32)
    for window, _ in evaluation_batches(sequences, encoding, Stateful(), window=1, size=64):
        inputs = window.inputs[..., columns]
        # In lockstep, a sequence starts only at a window's first step.
        before = np.where(window.start[0, :, None], inputs[0], before)
        rows = np.concatenate([np.broadcast_to(before, (lags, *inputs.shape[1:])), inputs])
        before = rows[-lags:]
        step, lane = np.nonzero(window.scored)
        assert window.targets is not None
        terms = rows[step[:, None] + np.arange(1, lags + 1), lane[:, None]]
        yield terms.reshape(len(step), lags * len(columns)), window.targets[step, lane]


def _score(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]],
    predict: Callable[[np.ndarray], np.ndarray],
    encoding: ForecastEncoding,
) -> float | None:
    units = np.tile(encoding.target_scale.deviation, encoding.horizon)
    return _rmse((predict(terms) - targets) * units for terms, targets in pairs)


def _naive(sequences: list[Sequence], encoding: ForecastEncoding, season: int) -> float | None:
    units = np.tile(encoding.target_scale.deviation[: len(encoding.lane.targets)], encoding.horizon)
    forecasts = naive_forecasts(sequences, encoding, season)
    return _rmse((rows - window.targets[window.scored]) * units for window, rows in forecasts)  # type: ignore[index]


def _ridge(train: list[Sequence], scored: list[Sequence], encoding: ForecastEncoding) -> float | None:
    """One linear map from recent steps to each lead and column. The targets' own columns come first if not all fit."""
    numbers = [at for at, name in enumerate(encoding.features) if name not in encoding.categories]
    if not (columns := list(dict.fromkeys([*(encoding.target_features or []), *numbers]))[:MAX_TERMS]):
        return None
    steps = sum(map(len, train))
    lags = max(min(MAX_LAGS, MAX_TERMS // len(columns), steps // (20 * len(columns))), 1)  # 20 steps for each term
    sample = _sample(train, MAX_CELLS // (lags * len(columns) + encoding.outputs), lags, encoding.horizon)
    pairs = list(_recent(sample, encoding, lags, columns))
    if not pairs:
        return None
    weights = _solve(*(np.concatenate(parts, dtype=np.float64) for parts in zip(*pairs, strict=True)))
    return _score(_recent(scored, encoding, lags, columns), lambda terms: terms @ weights[1:] + weights[0], encoding)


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
        if (steps := steps - len(pieces[-1])) <= 0:
            break
    return pieces


def _solve(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[1 + terms, outputs] weights, the intercept first, with a penalty of 1 on terms of deviation 1.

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
