"""Where a series' forecast starts, and whether the known inputs of the steps after that were given."""

from __future__ import annotations

from functools import singledispatch

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import ForecastEncoding
from seqexp.data.time.calendar import LEVELS
from seqexp.errors import UserError
from seqexp.tasks.forecast.task import SeriesEncoding


@singledispatch
def last_origins(encoding: Encoding, sequences: list[Sequence]) -> list[int]:
    """Each sequence's last step that has a target. The rows after it only give the known inputs' future."""
    raise UserError(f"origins=last is for forecasts, and this run's task is {encoding.task}. Leave it out.")


@last_origins.register
def _of_forecast(encoding: ForecastEncoding, sequences: list[Sequence]) -> list[int]:
    origins = []
    for one in sequences:
        known = np.flatnonzero(~np.isnan(encoding.target_values(one)).all(axis=1))
        unread = encoding.target_features is None and one.labels is None  # the input need not hold such a target
        origins.append(len(one) - 1 if unread else int(known.max(initial=0)))
    return origins


@singledispatch
def absent_future(encoding: Encoding, sequences: list[Sequence], origins: list[int]) -> str | None:
    """A sentence on the known inputs that the forecasts from `origins` need and lack, if there are any."""
    return None


@absent_future.register
def _of_series(encoding: SeriesEncoding, sequences: list[Sequence], origins: list[int]) -> str | None:
    lacking = []
    for one, origin in zip(sequences, origins, strict=True) if encoding.known else ():
        absent_LN = np.ones((encoding.horizon, len(encoding.known)), bool)
        given = one.values[origin + 1 : origin + 1 + encoding.horizon, encoding.known_features]
        absent_LN[: len(given)] = np.isnan(given)
        absent_LN &= [one.times is None or name not in LEVELS for name in encoding.known]
        if absent_LN.any():
            lacking.append((one, origin + 1 + np.flatnonzero(absent_LN.any(axis=1)), absent_LN.any(axis=0)))
    if not lacking:
        return None
    one, steps, columns = lacking[0]
    first, last = (steps + one.first if one.times is None else one.shown_times(steps))[[0, -1]]
    span = f"{'step ' * (one.times is None)}{first}" + f" to {last}" * (len(steps) > 1)
    names = ", ".join(f'"{name}"' for name, absent in zip(encoding.known, np.ravel(columns), strict=True) if absent)
    others = f", and likewise for {len(lacking) - 1:,} more series" * (len(lacking) > 1)
    return f"The forecast of series {one.id} needs the known input {names} for {span}{others}."
