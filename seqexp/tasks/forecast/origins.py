"""The origins: the steps from which series are forecast. Those of dated series are at the same times."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from seqexp.base.messages import log
from seqexp.base.plain_text import counted, listing
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.time.calendar import LEVELS
from seqexp.data.time.timeline import extended, fill_calendar, is_dated, read_time, series_id, step_at
from seqexp.errors import UserError
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Origins, Wanted


def choose_origins(task: NumberTask, sequences: list[Sequence], asked: Origins) -> list[Wanted]:
    """The steps for `last`, `ends` or a list of times. A series that cannot be forecast is left out, and named."""
    horizon = task.encoding.horizon
    known = [known_steps(task, sequence) for sequence in sequences]
    ends = [int(steps.max(initial=0)) for steps in known]
    if asked == "ends" or (asked == "last" and not all(map(is_dated, sequences))):
        return _as_far_as_planned(task, [Wanted(one, [end]) for one, end in zip(sequences, ends, strict=True)])

    latest = _latest(sequences, known)
    reference = sequences[latest]
    next_pieces = _next_pieces(sequences)
    chosen, ended = [], []
    for sequence, own, next_piece in zip(sequences, known, next_pieces, strict=True):
        if asked == "last":
            times = [reference.times_at(np.array([ends[latest]]))[0]]
        else:
            times = [read_time(text, sequence, "origins") for text in asked]
        times = [time for time in times if next_piece is None or step_at(next_piece, time) < 0]
        first = 0
        if times and not len(own) and is_dated(sequence):
            sequence, first = _begun_at(max(times), sequence, reference, task.encoding)
        steps = sorted({step_at(sequence, time, beyond=horizon + 1) for time in times} - {-1})
        recent = [step for step in steps if not has_ended(own, step, len(sequence), horizon)]
        if len(recent) < len(steps) and next_piece is None:
            ended.append(sequence.id)
        if recent:
            chosen.append(Wanted(extended(sequence, recent[-1] + 1, task.encoding.features), recent, first))

    if asked == "last":
        when = str(reference.shown_times(np.array([ends[latest]]))[0])
    else:
        when = " or ".join(asked)
        _refuse_times_without_series(asked, chosen, reference, horizon)
    if ended:
        log.warning(
            f"{len(ended):,} of {len(sequences):,} series are left out, for they ended more than "
            f"{counted(horizon, 'step')} before {when}: {listing(ended)}. origins=ends forecasts each from its own end."
        )
    return _as_far_as_planned(task, chosen)


def known_steps(task: NumberTask, sequence: Sequence) -> np.ndarray:
    """The steps that have a target. Where the model does not read its target and the input has none, all count."""
    steps = np.flatnonzero(~np.isnan(task.target_values(sequence)).all(axis=1))
    return steps if len(steps) or task.encoding.target_features is not None else np.arange(len(sequence))


def has_ended(known: np.ndarray, step: int, length: int, horizon: int) -> bool:
    """Whether the last of the `known` steps, or else the last row, lies more than a horizon before `step`."""
    before = np.searchsorted(known, step, "right")
    last = known[before - 1] if before else length - 1
    return bool(step - last > horizon)


def _latest(sequences: list[Sequence], known: list[np.ndarray]) -> int:
    """The series with the latest value or, if none has a value yet, the one that begins first."""
    if sequences[0].times is None:
        return int(np.argmax(list(map(len, sequences))))
    lasts = {at: sequences[at].times_at(steps[-1:])[0] for at, steps in enumerate(known) if len(steps)}
    if lasts:
        return max(lasts, key=lambda at: lasts[at])
    return int(np.argmin([sequence.times_at(np.zeros(1, int))[0] for sequence in sequences]))


def _next_pieces(sequences: list[Sequence]) -> list[Sequence | None]:
    """For each sequence, the piece of its series that takes over after a gap of more than `data.max_gap`."""
    return [
        later if later is not None and later.id != series_id(later) == series_id(sequence) else None
        for sequence, later in zip(sequences, [*sequences[1:], None], strict=True)
    ]


def _begun_at(time: np.datetime64, new: Sequence, reference: Sequence, encoding: Encoding) -> tuple[Sequence, int]:
    """A series that is launched within a horizon of `time`, behind empty steps from then on; and their count."""
    assert new.times is not None
    origin = step_at(reference, time, beyond=encoding.horizon + 1)
    times = reference.times_at(max(origin, 0) + np.arange(encoding.horizon + 1))
    if origin < 0 or not time < new.times[0] <= times[-1]:
        return new, 0
    times = times[times < new.times[0]]
    planned = [name in encoding.known or name in encoding.categories for name in encoding.features]
    empty = np.tile(np.where(planned, new.values[0], np.nan), (len(times), 1))
    begun = replace(new, values=np.concatenate([empty, new.values]), times=np.concatenate([times, new.times]))
    fill_calendar(begun, np.arange(len(times)), encoding.features)
    return begun, len(times)


def _refuse_times_without_series(texts: list[str], chosen: list[Wanted], reference: Sequence, horizon: int) -> None:
    for text in texts:
        found = (step_at(one.sequence, read_time(text, one.sequence, "origins"), 1) in one.steps for one in chosen)
        if not any(found):
            ends = np.array([0, len(reference) - 1])
            first, last = ends + reference.first if reference.times is None else reference.shown_times(ends)
            raise UserError(
                f"origins={text}: no series has a value then, or in the {counted(horizon, 'step')} before. "
                f"The rows of {reference.id} run from {first} to {last}: choose a time among them."
            )


def _as_far_as_planned(task: NumberTask, chosen: list[Wanted]) -> list[Wanted]:
    """A series whose known inputs end before the others', as a delisted item's do, is forecast only that far."""
    encoding, horizon = task.encoding, task.encoding.horizon
    columns = [at for at in encoding.known_features if encoding.features[at] not in LEVELS]
    kept, with_gaps, shortened, left_out = [], [], [], []
    for one in chosen:
        missing_TN = np.isnan(one.sequence.values[:, columns])
        last = int(np.flatnonzero(~missing_TN.all(axis=1)).max(initial=0)) if columns else one.steps[-1] + horizon
        steps = [step for step in one.steps if step < last]
        # A step that has passed with no row cannot be filled in. It is a missing one, as in training.
        is_hole_T = missing_TN.any(axis=1)
        has_no_target_T = np.isnan(task.target_values(one.sequence)).all(axis=1)
        passed = task.last_known_step(one.sequence)
        is_hole_T[:passed] &= ~(missing_TN.all(axis=1) & has_no_target_T)[:passed]
        if any(is_hole_T[step + 1 : min(step + horizon, last) + 1].any() for step in steps):
            with_gaps.append(one)
        if not steps:
            left_out.append(one.sequence.id)
            continue
        if last < one.steps[-1] + horizon:
            shortened.append(one.sequence.id)
        kept.append(one._replace(steps=steps, last=last))

    refused = chosen if len(shortened) + len(left_out) == len(chosen) else with_gaps
    sequences = [one.sequence for one in refused for _ in one.steps]
    if missing := task.missing_future(sequences, [step for one in refused for step in one.steps]):
        cure = "Give each series a row for every one of those steps, with the planned value and an empty target."
        flags = json.loads(encoding.dialect.get("marks", "{}"))  # in these, an empty cell does mean no
        if strict := [encoding.features[at] for at in columns if encoding.features[at] not in flags]:
            cure += f" An empty cell in {listing(strict)} is not taken for 0 or no."
        raise UserError(f"{missing} {cure}")
    if left_out:
        log.warning(
            f"{len(left_out):,} series have no known inputs after the origin, and are left out: {listing(left_out)}."
        )
    if shortened:
        log.warning(
            f"{len(shortened):,} series are forecast only as far as their known inputs go: {listing(shortened)}."
        )
    return kept
