"""Train a run's model anew on the steps up to a cutoff. It is handed no later step, and is stored nowhere."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

import numpy as np

from seqexp.backend.precision import choose_precision
from seqexp.backtest.cutoffs import Panel
from seqexp.config.run_config import Config
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.splits import Cut, Splits, in_time, part
from seqexp.data.time.calendar import LEVELS
from seqexp.errors import UserError
from seqexp.experiment.calibration import calibrated
from seqexp.experiment.display import TrainingDisplay
from seqexp.experiment.preparation import build_loop, checked
from seqexp.experiment.refit import refitted
from seqexp.training.machine import choose_scan
from seqexp.training.scoring import Scorer

Levels = dict[str, tuple[str, ...]]


def trained_anew(config: Config, panel: Panel, lengths: np.ndarray) -> tuple[Scorer, list[Sequence]]:
    """The model that `config` makes of so many steps of each series, and the whole series as that model reads them.

    The scaling, the levels of the categories and every `auto` key of the task are fitted anew too.
    """
    encoding = panel.task.encoding
    past = [part(sequence, 0, length) for sequence, length in zip(panel.series, lengths, strict=True) if length]
    splits = _with_validation(config, replace(panel, series=past), panel.shares_times)
    levels = _levels_in(splits["train"], encoding)
    splits = {name: _recoded(split, encoding, levels) for name, split in splits.items()}
    dataset = Dataset(
        splits["train"],
        splits.get("valid", []),
        features=encoding.features,
        label_names=encoding.targets if encoding.target_features is None else (),
        forecast=encoding.targets,
        known=encoding.known,
        categories=levels,
        scale=config.values["data"].get("scale", True),
    )
    return _trained(config.changed({"trainer.workers": 1}), dataset), _recoded(panel.series, encoding, levels)


def _trained(config: Config, dataset: Dataset) -> Scorer:
    config = config.with_decisions(dataset)
    data = checked(config, dataset, config.task.fitted(dataset))
    precision = choose_precision(config.trainer.precision, data.architecture.head_size)
    scan = choose_scan(config.trainer.scan, data.architecture)
    loop = build_loop(data.config, data, precision, {}, scan)
    with TrainingDisplay(loop) as display, closing(loop.reports()) as reports:
        for report in reports:
            display.show(report)
    at = loop.progress
    (metrics, weights), steps = loop.score_now(), at.step
    if metrics and not loop.objective.is_better(metrics, at.best):
        weights, steps = loop.best_weights, at.best_step
    final = refitted(data, precision, scan, at, steps) if data.refits and metrics else weights
    loop.model.set_weights(calibrated(loop, data.dataset.train, weights, final))
    return loop.scorer


def _with_validation(config: Config, past: Panel, shares_times: bool) -> Splits:
    """The latest steps are held out: as many, or as large a fraction, as the run asked for."""
    fraction, steps = config.values["data"]["valid_share"], config.values["data"].get("valid_steps")
    if not fraction or steps == 0:
        return {"train": past.series}
    starts = np.cumsum([0, *map(len, past.series[:-1])])
    cuts = {"valid": Cut(f"data.valid_steps={steps}", steps)} if steps else {}
    is_timed = shares_times and past.series[0].times is not None
    times = np.concatenate(past.moments) if is_timed else None
    splits = {}
    for name, (begins, ends) in in_time(starts, starts + past.ends + 1, {"valid": fraction}, cuts, times).items():
        spans = zip(past.series, (begins - starts).tolist(), (ends - starts).tolist(), strict=True)
        splits[name] = [part(sequence, begin, end) for sequence, begin, end in spans if begin < end]
    return splits


def _levels_in(train: list[Sequence], encoding: Encoding) -> Levels:
    """Of each category's levels, those that occur in training. The calendar has all of its own."""
    found = {}
    for name, levels in encoding.categories.items():
        codes = set(np.concatenate([np.unique(one.values[:, encoding.features.index(name)]) for one in train]))
        found[name] = tuple(level for code, level in enumerate(levels, 1) if code in codes or name in LEVELS)
        if not found[name]:
            raise UserError(f'The category "{name}" has no value so early.')
    return found


def _recoded(sequences: list[Sequence], encoding: Encoding, levels: Levels) -> list[Sequence]:
    """With each category's codes for these `levels`. Any other level is unseen, and has the code 0."""
    changed = [name for name in levels if levels[name] != encoding.categories[name]]
    sequences = [replace(sequence, values=sequence.values.copy()) for sequence in sequences] if changed else sequences
    for name in changed:
        places = {level: code for code, level in enumerate(levels[name], 1)}
        codes = np.array([0, *(places.get(level, 0) for level in encoding.categories[name])])
        for sequence in sequences:
            column = sequence.values[:, encoding.features.index(name)]
            is_given = ~np.isnan(column)
            column[is_given] = codes[column[is_given].astype(int)]
    return sequences
