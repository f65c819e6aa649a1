"""What Python programs hold their data in: masked arrays, pandas objects, records and other libraries' tables."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqexp.base.plain_text import listing
from seqexp.errors import UserError

_PLAIN = frozenset({float, int, str, type(None), np.float64, np.float32, np.ndarray})


def is_frame(data: Any) -> bool:
    """Whether `data` is a DataFrame, found without importing pandas."""
    return isinstance(data, _of_pandas("DataFrame"))


def is_series(data: Any) -> bool:
    """Whether `data` is a pandas Series."""
    return isinstance(data, _of_pandas("Series"))


def _of_pandas(name: str) -> Any:
    """An empty tuple, which has no instances, until pandas has the name. Another thread may be half way through it."""
    return getattr(sys.modules.get("pandas"), name, ())


def unmasked(data: Any, labels: bool = False) -> Any:
    """`data` with NaN where it is masked or `pandas.NA`, also inside lists. NumPy would read what lies under a mask.

    Args:
        data: Anything. What has no mask and is not of pandas comes back as it is.
        labels: They may be classes, so whole numbers stay whole, and a missing one is None.
    """
    if type(data) in _PLAIN:  # a generator's every step comes through here
        return data
    if isinstance(data, list | tuple):
        return data if set(map(type, data)) <= _PLAIN else [unmasked(item, labels) for item in data]
    if isinstance(data, np.ma.MaskedArray):
        values, missing = np.ma.getdata(data), np.ma.getmaskarray(data)
    elif is_frame(data) and not labels and all(dtype.kind in "biuf" for dtype in data.dtypes):
        values = data.to_numpy()
        return data.to_numpy(float, na_value=np.nan) if values.dtype == object else values
    elif is_frame(data) or is_series(data):
        missing = data.isna().to_numpy()
        values = data.astype(object).to_numpy() if labels and missing.any() else data.to_numpy()
    else:
        return None if data is _of_pandas("NA") else data
    if values.dtype.names or not missing.any():
        return values
    if values.dtype.kind == "f" or (values.dtype.kind in "biu" and not labels):
        return np.where(missing, np.nan, values)[()]
    return np.where(missing, np.array(None), values.astype(object))[()]


def as_frame(data: Any) -> Any:
    """A table whose columns have names, as a DataFrame. Anything else comes back as it is.

    Such a table is a structured array, a list of dictionaries, or a table of Arrow or Polars.
    """
    if hasattr(data, "to_pandas") and hasattr(data, "columns"):
        return data.to_pandas()
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        columns = {name: unmasked(data[name], labels=True) for name in data.dtype.names}
        return _frame(columns)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) and _is_row(row) for row in data):
        return _frame([{name: unmasked(value) for name, value in row.items()} for row in data])
    return data


def named_values(data: Any) -> Mapping[Any, Any]:
    """The values by name, of a dictionary, a Series, a named tuple or a structured array's row. Else there are none."""
    if isinstance(data, Mapping):
        return data
    if is_series(data):
        return data.to_dict() if data.index.inferred_type == "string" else {}
    if isinstance(data, np.void | np.ma.mvoid):
        return {name: data[name] for name in data.dtype.names or ()}
    return data._asdict() if isinstance(data, tuple) and hasattr(data, "_asdict") else {}


def frame_of(values: Mapping[Any, Any]) -> Any:
    """A DataFrame of one row's values, or of whole columns, by name."""
    plain = {name: value if is_series(value) else unmasked(value) for name, value in values.items()}
    return _frame([plain] if _is_row(values) else plain)


def _is_row(values: Mapping[Any, Any]) -> bool:
    return not any(isinstance(value, list | tuple) or np.ndim(value) for value in values.values())


def _frame(content: Any) -> Any:
    import pandas as pd

    try:
        return pd.DataFrame(content)
    except ValueError as error:
        raise UserError(f"These columns make no table: {error}. Give each one value for every step.") from None


class ColumnOrder:
    """Matches columns by name where the data is read as arrays: the first names that it sees set the order."""

    def __init__(self, names: list[str] | None = None) -> None:
        self.names = names or []

    @classmethod
    def of(cls, dialect: Mapping[str, str]) -> ColumnOrder:
        """The order that a run has kept in its encoding's `dialect`."""
        return cls(json.loads(dialect.get("column_names", "[]")))

    @property
    def dialect(self) -> dict[str, str]:
        """What `of` reads."""
        return {"column_names": json.dumps(self.names)} if self.names else {}

    def places(self, names: list[str]) -> list[int]:
        """Where each column lies among `names`. Raises a ValueError if they are other columns."""
        self.names = self.names or names
        if names == self.names:
            return list(range(len(names)))
        if sorted(names) != sorted(self.names) or len(set(names)) < len(names):
            raise ValueError(f"it has the columns {listing(names)}. Give it those of the rest: {listing(self.names)}.")
        return [names.index(name) for name in self.names]

    def arranged(self, data: Any) -> Any:
        """A table with its columns in that order. Anything else comes back as it is."""
        frame = as_frame(data)
        names = column_names(frame)
        return frame.iloc[:, self.places(names)] if names else frame

    def of_sequences(self, data: Any, owner: str) -> Any:
        """One table, or a list of them, `arranged`. An error names their `owner`."""
        data = as_frame(data)
        try:
            return list(map(self.arranged, data)) if isinstance(data, list | tuple) else self.arranged(data)
        except ValueError as error:
            raise UserError(f"{owner}: {error}") from None


def column_names(data: Any) -> list[str]:
    """Those of a DataFrame. One whose columns are only numbered has none."""
    return list(data.columns) if is_frame(data) and data.columns.inferred_type == "string" else []
