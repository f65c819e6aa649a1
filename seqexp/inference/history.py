"""The key `history`: put the rows that came before new data in front of it, as its warm-up."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.base.plain_text import listing
from seqexp.data.dataset import Sequence
from seqexp.data.repeats import are_copies
from seqexp.data.sources.table import Table
from seqexp.data.splits import part
from seqexp.data.time.timeline import fill_calendar, read_time, step_at
from seqexp.errors import UserError
from seqexp.inference.inputs import new_data, table_settings
from seqexp.inference.own_series import Extent, extents_of, moments, same_series, stored_extents, whole_series
from seqexp.runs.saved import Saved
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Origins

_ENOUGH_TO_COMPARE = 8
"""So many values at the same times show whether two tables hold one series. Fewer may all have been corrected."""


def with_history(
    saved: Saved, sequences: list[Sequence], history: Any, origins: Origins | None = None, scored: bool = False
) -> list[Sequence]:
    """New `sequences`, each behind its earlier steps. Its `warmup` counts those.

    Args:
        saved: The run.
        sequences: As they were read.
        history: `none`; `auto`, for the run's own data; or data, in any form that the run takes.
        origins: Those that are asked for. Under `auto`, a sequence that fills the context by then stands alone.
        scored: Their first steps are scored too, so that under `auto` each gets its history, however long it is.
    """
    keyword = history if isinstance(history, str) else None
    if history is None or keyword == "none" or (keyword == "auto" and not saved.encoding.horizon):
        return sequences
    if not saved.encoding.horizon:
        raise UserError(f"history= is for forecasts, and this run's task is {saved.encoding.task}. Leave it out.")
    if keyword == "auto":
        return _behind_own_series(saved, sequences, origins, scored)
    try:
        earlier = new_data(saved.task, saved.config).read(history)
    except UserError as error:
        raise UserError(f"history={keyword or ''}: {str(error).removeprefix('input: ')}") from None
    table = table_settings(saved.config)
    places = same_series([one.id for one in sequences], [one.id for one in earlier], table)
    if all(place is None for place in places):
        raise UserError(
            f"history= has the series {listing([one.id for one in earlier], 3)}, and the new data "
            f"{listing([one.id for one in sequences], 3)}. Give the earlier rows of the same series."
        )
    joined = [
        sequence if place is None else _behind(earlier[place], sequence, saved, scored)
        for sequence, place in zip(sequences, places, strict=True)
    ]
    log.info(f"{sum(one.warmup > 0 for one in joined):,} of the {len(joined):,} series go on from rows of history=.")
    return joined


def _behind_own_series(
    saved: Saved, sequences: list[Sequence], origins: Origins | None, scored: bool
) -> list[Sequence]:
    table = table_settings(saved.config)
    rule = saved.config.values["data"].get("history")
    if not table or not rule or not sequences or not all(map(len, sequences)):
        return sequences
    short = [_is_short(saved, sequence, origins) for sequence in sequences]
    if not scored and not any(short):
        return sequences
    ids, extents = [sequence.id for sequence in sequences], stored_extents(saved)
    if sequences[0].times is None:
        # Only its id says that such a series is the run's, so a run that stored no ids has no short one of its own.
        places = same_series(ids, [extent.id for extent in extents or []], table)
        needs = [rule == "ids" and short[at] and place is not None for at, place in enumerate(places)]
        return _by_ids(saved, sequences, needs, scored) if scored or any(needs) else sequences

    needing = []
    if extents is not None:
        own = [None if place is None else extents[place] for place in same_series(ids, [e.id for e in extents], table)]
        follows = [_follows(one, extent) for one, extent in zip(sequences, own, strict=True)]
        if not any(follows[at] and (scored or short[at]) for at in range(len(ids))):
            return sequences
        needing = [at for at, extent in enumerate(own) if follows[at] and short[at] and _goes_on(sequences[at], extent)]
    try:
        splits = saved.splits()
    except UserError as error:
        _without_own_data([ids[at] for at in needing], str(error).partition(". ")[0])
        return sequences

    extents = extents or extents_of(saved.task, splits, table)
    earlier = whole_series(saved, splits)
    extent_places, places = (same_series(ids, [one.id for one in among], table) for among in (extents, earlier))
    joined = list(sequences)
    for at, (sequence, extent_place, place) in enumerate(zip(sequences, extent_places, places, strict=True)):
        if place is None or extent_place is None or not (scored or short[at]):
            continue
        if _follows(sequence, extents[extent_place]) and not _differs(earlier[place], sequence, saved):
            joined[at] = _behind(earlier[place], sequence, saved, scored)
    begins = [np.inf if place is None else moments(earlier[place])[0] for place in places]
    if lost := [ids[at] for at in needing if begins[at] >= moments(sequences[at])[0]]:
        _without_own_data(lost, "Its files no longer hold the earlier rows")
    return _announced(joined)


def _announced(joined: list[Sequence]) -> list[Sequence]:
    if count := sum(sequence.warmup > 0 for sequence in joined):
        log.info(
            f"{count:,} of the {len(joined):,} series go on from the run's own data. history=none takes them alone."
        )
    return joined


def _by_ids(saved: Saved, sequences: list[Sequence], needs: list[bool], scored: bool) -> list[Sequence]:
    """Without times, the rule of `data.history` says whether a table continues the training data.

    Unless they are `scored`, only a series that `needs` a history gets one, and not if it is a copy of the run's rows.
    """
    from seqexp.data.sources.table.history import with_history
    from seqexp.data.sources.table.sheet import Findings

    try:
        source, splits = saved.config.source, saved.splits()
    except UserError as error:
        _without_own_data([one.id for one in compress(sequences, needs)], str(error).partition(". ")[0])
        return sequences
    assert isinstance(source, Table)
    earlier = whole_series(saved, {name: split for name, split in splits.items() if name != "test" or not source.test})
    findings = Findings()
    joined = with_history(sequences, earlier, source, "the new data", findings)
    if not scored:
        copies = are_copies(sequences, earlier)
        return _announced([joined[at] if needs[at] and not copies[at] else one for at, one in enumerate(sequences)])
    for note in findings.notes:
        log.info(note)
    return joined


def _without_own_data(needing: list[str], reason: str) -> None:
    if needing:
        raise UserError(
            f"The series {listing(needing, 3)} go on from the run's own data, and are too short to stand alone. "
            f"{reason}. Give the earlier rows as history=FILE, or go without them: history=none."
        )
    log.info("The run's own data is out of reach, so the new data stands alone. history= gives it earlier rows.")


def _is_short(saved: Saved, sequence: Sequence, origins: Origins | None) -> bool:
    """Whether its steps up to the first origin are too few to fill the context."""
    task = saved.task
    assert isinstance(task, NumberTask)
    steps = [task.last_known_step(sequence)]
    if isinstance(origins, list):
        steps += [step_at(sequence, read_time(text, sequence, "origins")) for text in origins]
    return min(steps) + 1 < task.context_steps


def _follows(sequence: Sequence, extent: Extent | None) -> bool:
    """Whether it lacks the start of the run's series, and is no mere excerpt of what was trained on."""
    begin, end = moments(sequence)[[0, -1]]
    return extent is not None and begin > extent.first and (extent.fitted is None or end >= extent.fitted)


def _goes_on(sequence: Sequence, extent: Extent | None) -> bool:
    """Whether it has rows after the run's series, and begins soon after that ends, or before."""
    from seqexp.data.sources.table.history import LONGEST_BREAK

    assert extent
    begin, end = moments(sequence)[[0, -1]]
    interval = sequence.clock.interval if sequence.clock else None
    return bool(end > extent.last and begin - extent.last <= LONGEST_BREAK * (interval.length if interval else np.inf))


def _differs(past: Sequence, later: Sequence, saved: Saved) -> bool:
    """Whether most values differ at the times that both have: it is then another series of the same name."""
    task = saved.task
    assert isinstance(task, NumberTask)
    _, past_steps, later_steps = np.intersect1d(moments(past), moments(later), return_indices=True)
    before, now = task.target_values(past)[past_steps], task.target_values(later)[later_steps]
    both = ~np.isnan(before) & ~np.isnan(now)
    return bool(both.sum() >= _ENOUGH_TO_COMPARE and np.isclose(before[both], now[both]).mean() < 0.5)


def _behind(past: Sequence, later: Sequence, saved: Saved, scored: bool) -> Sequence:
    """`later` behind the steps of `past` that come before it. Where both have a value, the newer one counts."""
    from seqexp.data.sources.table.history import continued

    if (past.times is None) != (later.times is None):
        raise UserError("Of history= and the new data, only one has times. Give both the same columns.")
    if past.times is not None and len(later):
        later = later if scored else _with_observed(past, later, saved)
        past = part(past, 0, int(np.searchsorted(moments(past), moments(later)[0])))
    if not len(past) or not len(later):
        return later
    if (past.labels is None) != (later.labels is None):
        empty = np.full((1, len(saved.encoding.targets)), np.nan)
        past, later = (
            replace(one, labels=empty.repeat(len(one), 0)) if one.labels is None else one for one in (past, later)
        )
    joined = continued(past, later, table_settings(saved.config) or Table().resolved(), most=len(past))
    fill_calendar(joined, np.arange(len(past), joined.warmup), saved.encoding.features)
    return joined


def _with_observed(past: Sequence, later: Sequence, saved: Saved) -> Sequence:
    """A plan may reach back over steps that have happened. Its empty cells do not undo what was observed there."""
    _, past_steps, later_steps = np.intersect1d(moments(past), moments(later), return_indices=True)
    is_open_SF = np.isnan(later.values[later_steps])
    is_open_SF[:, saved.encoding.known_features] = False
    values_TF = later.values.astype(np.result_type(past.values, later.values))
    values_TF[later_steps] = np.where(is_open_SF, past.values[past_steps], values_TF[later_steps])
    return replace(later, values=values_TF)
