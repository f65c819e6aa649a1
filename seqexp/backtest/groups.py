"""The key `by`: the value that a column of the user's data has at each step that is scored."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from seqexp.backtest.cutoffs import Panel
from seqexp.base.plain_text import listing
from seqexp.data.dataset import SPLITS
from seqexp.errors import UserError
from seqexp.inference.inputs import table_settings
from seqexp.inference.own_series import moments, same_series
from seqexp.runs.saved import Saved


def read_column(name: str, panel: Panel, saved: Saved, actuals: str | None) -> np.ndarray:
    """The column `name` at the steps of all series, one after another. It need not be one that the model reads."""
    ids = [(sequence.id_columns or {}).get(name) for sequence in panel.series]
    if None not in ids:
        return np.array(ids, object).repeat(list(map(len, panel.series)))
    table = table_settings(saved.config)
    own_files = [saved.config.values["data"].get(split) for split in SPLITS]
    columns = [np.full(len(sequence), None) for sequence in panel.series]
    # The table's reader gives any column as labels: as text, on the run's own grid.
    labelling = replace(
        saved.encoding, predicts="classes", features=(), categories={}, known=(), targets=(name,), horizon=0
    )
    for path in filter(None, [actuals, *own_files] if table else []):
        try:
            sequences = saved.config.source.read_input(path, labelling)
        except UserError:  # the run's own data may be out of reach
            continue
        places = same_series([one.id for one in panel.series], [one.id for one in sequences], table)
        for column, own, place in zip(columns, panel.moments, places, strict=True):
            if place is None or (labels := sequences[place].labels) is None:
                continue
            if sequences[place].times is None and path == actuals:  # its steps are the series' last
                steps, rows = np.arange(len(own))[-len(labels) :], np.arange(len(labels))[-len(own) :]
            else:
                _, steps, rows = np.intersect1d(own, moments(sequences[place]), return_indices=True)
            is_open = pd.isna(column[steps])
            column[steps[is_open]] = ["" if label is None else str(label) for label in labels[rows[is_open], 0]]
    if all(pd.isna(column).all() for column in columns):
        known = [*(panel.series[0].id_columns or {}), *saved.encoding.features]
        raise UserError(f"by={name}: the data has no such column. Name one of its own, such as {listing(known)}.")
    return np.concatenate([pd.Series(column).ffill().fillna("").to_numpy(object) for column in columns])
