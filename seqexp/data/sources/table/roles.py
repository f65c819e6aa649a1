"""Choose the categories and the features, by what the columns hold in the training rows."""

from __future__ import annotations

import json
import re

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table.cells.numbers import Numbers
from seqexp.data.sources.table.keys.times import holds_times
from seqexp.data.sources.table.sheet import Cells, Sheet, as_floats, distinct, fold
from seqexp.errors import UserError

_SAMPLE_ROWS, _MOST_LEVELS = 100_000, 1000
_COUNTER = r"no\.?|nr\.?|#|index|idx|row(id|no|num|number)?|id|record|line|instant|obs"


def find_categories(numbers: Numbers, training: np.ndarray) -> list[str]:
    """The columns of words among `data.features`. Without that key, all whose words repeat and can be of use."""
    sheet = numbers.sheet
    taken = sheet.named("target", "known")
    if features := sheet.named("features"):
        return [name for name in features if name not in taken and _holds_words(numbers, name, training)]
    taken += sheet.named("id", "time")
    names = [name for name in sheet.columns if name not in taken and _holds_words(numbers, name, training)]
    if not names:
        return []
    rows = sheet.keep(training[:: len(training) // _SAMPLE_ROWS + 1])
    return [name for name in names if _is_of_use(rows, name)]


def _holds_words(numbers: Numbers, name: str, training: np.ndarray) -> bool:
    cells = numbers.sheet.columns[name]
    return cells.type == pa.string() and not holds_times(cells) and numbers.kind(name, training) == "text"


def _is_of_use(rows: Sheet, name: str) -> bool:
    """Not so remarks, which seldom repeat; what only describes a series; or another name for the label."""
    filled = len(rows) - rows.columns[name].null_count
    levels = len(distinct(rows.columns[name])[0])
    if not 1 < levels <= min(filled / 2, _MOST_LEVELS) or filled < len(rows) / 2:
        return False
    ids, targets = rows.named("id"), rows.named("target")
    if ids and rows.count_distinct([*ids, name]) == rows.count_distinct(ids):
        return False
    return not (rows.source.reads_labels and rows.count_distinct([name, *targets]) == levels)


def find_marks(sheet: Sheet, names: list[str], training: np.ndarray) -> str | None:
    """People mark a promotion's rows, and leave the others empty. For such columns, as JSON: what stands for no."""
    marks = {}
    for name in dict.fromkeys(names):
        cells = sheet.text(name).take(training) if sheet.columns[name].null_count else None
        if cells is not None and cells.null_count and len(values := cells.drop_null().unique()) == 1:
            number = as_floats(pa.chunked_array([values]))
            if number is None or number[0]:
                marks[name] = "(empty)" if number is None else "0"
                sheet.findings.notes.append(f"{quoted(name)} marks some rows, so its empty cells are read as no.")
    return json.dumps(marks) if marks else None


def fill_marks(sheet: Sheet) -> None:
    """Write no into the empty cells of the columns that `find_marks` found in the training data."""
    for name, no in json.loads(sheet.findings.dialect.get("marks", "{}")).items():
        if own := sheet.lookup(name):
            sheet.columns[own] = sheet.text(own).fill_null(no)


def default_features(
    numbers: Numbers, taken: list[str], training: np.ndarray, required: list[str], earlier: Encoding | None
) -> tuple[list[str], dict[str, str]]:
    """The columns that are `required` or hold numbers in the `training` rows; and the others, each with the reason.

    A run that goes on from an `earlier` one keeps the row numbers and the stray cells that that one read.
    """
    sheet, findings = numbers.sheet, numbers.findings
    first = next(iter(sheet.columns))
    kinds = {name: numbers.kind(name, training) for name in sheet.columns if name not in taken}
    if sheet.has_header and first in sheet.unnamed and kinds.get(first) == "numbers":
        kinds[first] = "row numbers"  # as pandas and R write them
    readings = [name for name in kinds if kinds[name] == "numbers"]
    for name in readings if readings[1:] else ():
        is_likely = name == first or re.fullmatch(_COUNTER, fold(name))
        if (
            is_likely
            and not (earlier and name in earlier.features)
            and _counts_rows(sheet.columns[name].take(training[:1000]))
        ):
            kinds[name] = "row numbers"
    for name in readings:
        if not (earlier and name in earlier.features) and _is_beside_the_data(sheet, name):
            kinds[name] = "only a few cells"
    kinds |= dict.fromkeys(required, "numbers")
    features = [name for name, kind in kinds.items() if kind == "numbers"]
    left_out = {name: kind for name, kind in kinds.items() if kind != "numbers"}
    for kind in dict.fromkeys(left_out.values()):
        names = listing([name for name in left_out if left_out[name] == kind])
        cure = f"To use a column, list it in data.{'categories' if kind == 'text' else 'features'}"
        if kind == "text" and not sheet.source.reads_labels:
            cure += ", or in data.known if you know its future values, as with a promotion"
        findings.notes.append(f"Left out of the features, for holding {kind} in the training rows: {names}. {cure}.")
    if not features:
        found = "".join(f" {quoted(name)} holds {kind}." for name, kind in list(left_out.items())[:10])
        cure = "Check data.separator and data.header, or name the columns with data.features."
        if words := [name for name in left_out if _holds_words(numbers, name, training)]:
            cure += f" To read words as inputs, set {override('categories', words[:10])}."
        raise UserError(f"{sheet.name} has no column of numbers to use as a feature.{found} {cure}")
    return features, left_out


def _is_beside_the_data(sheet: Sheet, name: str) -> bool:
    """Whether a column is nearly empty, and has no name or ends near the top, as a box of totals does."""
    cells = sheet.columns[name]
    filled = len(cells) - cells.null_count
    is_nameless = sheet.has_header and name in sheet.unnamed
    return filled <= 0.2 * len(cells) and (is_nameless or len(cells[:20].drop_null()) == filled <= 0.1 * len(cells))


def _counts_rows(cells: Cells) -> bool:
    """Whether nearly each row is one more than the last, or each one less. Some rows may have been deleted."""
    values = as_floats(cells)
    if values is None or len(values) < 20:
        return False
    steps = np.diff(values)
    return any(np.mean(way * steps > 0) > 0.95 and np.mean(steps == way) > 0.8 for way in (1, -1))
