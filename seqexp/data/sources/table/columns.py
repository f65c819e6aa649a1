"""What each column is for: ids, features and classes."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.sources.table.numbers import MISSING, Numbers
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet, distinct, listing, natural, override, quoted, tidy
from seqexp.errors import UserError

Levels = dict[str, tuple[str, ...]]
"""The values that each column of categories has in the training rows."""
_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}
_LIKELY_MARKER = re.compile(r"-?9{3,}(\.9+)?|-99(\.9+)?|-32768|32767|65535|-?9\.9+e\+\d\d")


def named(sheet: Sheet, source: TableSettings, key: str) -> list[str]:
    """The columns that the setting `key` names."""
    return list(dict.fromkeys(sheet.find(name, f"data.{key}") for name in source.listed(key)))


def without_empty_rows(sheet: Sheet, findings: Findings) -> Sheet:
    """Drop the rows in which every cell is blank."""
    empty = np.ones(len(sheet), bool)
    for cells in sorted(sheet.columns.values(), key=lambda cells: cells.null_count):
        blank = pc.utf8_is_space(cells).fill_null(True) if cells.type == pa.string() else cells.is_null()
        empty &= blank.to_numpy()
        if not empty.any():
            return sheet
    findings.notes.append(f"{sheet.name}: skipped {empty.sum():,} empty rows.")
    return sheet.keep(~empty)


def read_ids(sheet: Sheet, names: list[str], findings: Findings) -> tuple[list[str], np.ndarray]:
    """The ids in their natural order, and each row's index among them. Without a column, each file has one."""
    if not names:
        return _file_ids(sheet.files), np.repeat(np.arange(len(sheet.files)), np.diff(sheet.starts, append=len(sheet)))
    ids: list[str] = []
    codes = np.zeros(0, int)
    for name in names:
        texts, own = distinct(sheet.text(name))
        tidied = [tidy(text) for text in texts.to_pylist()]
        if "" in tidied:
            row = int(np.array([not text for text in tidied])[own].argmax())
            raise sheet.fault(row, name, "the id is missing. Fill it in on every row, or remove the row.")
        if ids:
            pairs, own = np.unique(codes.astype(np.int64) * len(tidied) + own, return_inverse=True)
            ends = [text.replace("/", "\\/") for text in tidied]
            tidied = [f"{ids[pair // len(ends)]}/{ends[pair % len(ends)]}" for pair in pairs.tolist()]
        ids = sorted(set(tidied), key=natural)
        places = {text: at for at, text in enumerate(ids)}
        codes = np.array([places[text] for text in tidied], np.min_scalar_type(len(ids)))[own]
    _warn_of_twins(ids, "ids", sheet, findings)
    return ids, codes


def _file_ids(files: list[str]) -> list[str]:
    stems = [tidy(Path(file.removesuffix(".gz")).stem) for file in files]
    if len(set(stems)) == len(files):
        return stems
    root = os.path.commonpath(files)
    return [os.path.relpath(file, root) for file in files]


def _warn_of_twins(texts: list[str], what: str, sheet: Sheet, findings: Findings) -> None:
    plain = str.maketrans("‘’“”–—", "''\"\"--")  # as a word processor replaces them
    keys = [text.casefold().translate(plain).removesuffix(".0") for text in texts]
    counts = Counter(keys)
    if twins := [text for text, key in zip(texts, keys, strict=True) if counts[key] > 1]:
        findings.warnings.append(
            f"{sheet.name}: the {what} {listing(twins)} differ only in spelling, and are kept apart. "
            "If they mean the same, spell them alike."
        )


def _words(sheet: Sheet, name: str, source: TableSettings) -> tuple[list[str | None], np.ndarray]:
    """A column's different texts, None for a missing value, and each row's index among them. "none" is a word."""
    texts, codes = distinct(sheet.text(name))
    markers = (MISSING - {"none"}) | {marker.casefold() for marker in source.listed("missing")}
    words = [tidy(text) for text in texts.to_pylist()]
    if pa.types.is_floating(sheet.columns[name].type):  # PyArrow spells a large whole number as 1e+10
        words = [f"{float(word):.0f}" if "e+" in word else word for word in words]
    return [None if {word.casefold(), str(_meaning(word))} & markers else word for word in words], codes


def _meaning(word: str) -> str | int:
    """The same for 7 and 7.0, and for true and TRUE, as two programs write one value."""
    whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]{0,17}))(?:[.,]0{1,2})?", word)
    return int(whole[1]) if whole else word.lower() if word.lower() in ("true", "false") else word


def read_classes(sheet: Sheet, name: str, source: TableSettings, findings: Findings) -> np.ndarray:
    """Each row's class: None if missing, an integer if it spells one or, among several targets, yes or no, or text."""
    words, codes = _words(sheet, name, source)
    answers = _YES_OR_NO if len(source.listed("target")) > 1 else {}
    classes = [word and answers.get(word.lower(), _meaning(word)) for word in words]
    _warn_of_twins(sorted({one for one in classes if isinstance(one, str)}), "classes", sheet, findings)
    return np.array(classes, object)[codes]


def read_levels(numbers: Numbers, name: str, training: np.ndarray) -> tuple[str, ...]:
    """The different values of a column of categories in the `training` rows, sorted."""
    words, codes = _words(numbers.sheet, name, numbers.source)
    if not (levels := sorted({word for code in np.unique(codes[training]) if (word := words[code])})):
        raise UserError(f"data.categories: {quoted(name)} has no value in the training rows. Leave it out.")
    _warn_of_twins(levels, "categories", numbers.sheet, numbers.findings)
    return tuple(levels)


def read_categories(numbers: Numbers, name: str, levels: tuple[str, ...]) -> np.ndarray:
    """For each row, 1 + its index among `levels`, 0 if it is none of them, and None if it is missing."""
    words, codes = _words(numbers.sheet, name, numbers.source)
    exact, alike = ({spell(level): at for at, level in enumerate(levels, 1)} for spell in (str, _meaning))
    found = [word and exact.get(word, alike.get(_meaning(word), 0)) for word in words]
    if unseen := [str(word) for word, code in zip(words, found, strict=True) if code == 0]:
        numbers.findings.notes.append(f"{quoted(name)} has values that training never saw: {listing(unseen)}.")
    return np.array(found, object)[codes]


def default_features(
    numbers: Numbers, taken: list[str], training: np.ndarray, forecast: list[str]
) -> tuple[list[str], dict[str, str]]:
    """The columns that are `forecast` or hold numbers in the `training` rows; and the others, each with the reason."""
    sheet, findings = numbers.sheet, numbers.findings
    kinds = {name: numbers.kind(name, training) for name in sheet.columns if name not in taken}
    categories = named(sheet, numbers.source, "categories")
    first = next(iter(sheet.columns))
    if sheet.has_header and first in sheet.unnamed and kinds.get(first) == "numbers":
        kinds[first] = "row numbers"  # as pandas and R write them
    kinds |= dict.fromkeys(forecast + categories, "numbers")
    features = [name for name, kind in kinds.items() if kind == "numbers"]
    left_out = {name: kind for name, kind in kinds.items() if kind != "numbers"}
    for kind in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == kind]
        message = f"Left out of the features, for holding {kind} in the training rows: {listing(names)}."
        if kind == "text and numbers":
            findings.warnings.append(
                f"{message} Name a column in data.features to see its first cell that is no number."
            )
        else:
            findings.notes.append(message)
    words = [name for name in left_out if left_out[name] == "text" and _repeats(sheet, name)]
    words = [name for name in words if not _holds_dates(sheet, name)]
    cure = f"To read such words as inputs, set {override('categories', categories + words)}." if words else ""
    findings.notes += [cure] if cure else []
    if not features:
        found = ", ".join(f"{quoted(name)} holds {kind}" for name, kind in list(left_out.items())[:10])
        raise UserError(
            f"{sheet.name} has no column of numbers to use as a feature{found and ': ' + found}. "
            f"Check data.separator and data.header, or name the columns with data.features. {cure}".strip()
        )
    if not numbers.source.listed("time") and (dated := [name for name in left_out if _holds_dates(sheet, name)]):
        findings.warnings.append(
            f"{quoted(dated[0])} looks like a time, but data.time is not set: the rows are taken in the file's order."
        )
    if not numbers.source.listed("id") and (
        ids := [name for name in kinds if name not in categories and _holds_ids(sheet, name)]
    ):
        findings.warnings.append(
            f"{quoted(ids[0])} looks like an id, but data.id is not set: the rows of a file are one sequence."
        )
    return features, left_out


def warn_of_markers(numbers: Numbers, name: str, values: np.ndarray) -> None:
    """Loggers write -999 and its like for no reading. Such an extreme is further from the rest than they are wide."""
    for extreme in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
        if not _LIKELY_MARKER.fullmatch(text := f"{extreme:.7g}"):
            continue
        rest = values[(values != extreme) & ~np.isnan(values)]
        if len(rest) and 0 < np.ptp(rest) < np.abs(rest - extreme).min():
            cure = numbers.as_missing(text) if numbers.source.listed("missing") else f"data.missing={text}"
            numbers.findings.warnings.append(
                f"{numbers.sheet.name}, column {quoted(name)}: {np.sum(values == extreme):,} of {len(values):,} rows "
                f"hold {text}, far from the others ({rest.min():g} to {rest.max():g}). "
                f"If it stands for no reading, set {cure}."
            )


def _holds_ids(sheet: Sheet, name: str) -> bool:
    """It is called so, and has several values that each come several times."""
    return bool(re.search(r"(?i:(\b|_)id)$|[a-z](Id|ID)$", name)) and _repeats(sheet, name)


def _repeats(sheet: Sheet, name: str) -> bool:
    cells = sheet.columns[name][:100_000]
    return not pa.types.is_nested(cells.type) and 1 < len(cells.unique()) <= len(cells) / 2


def _holds_dates(sheet: Sheet, name: str) -> bool:
    cells = sheet.columns[name]
    if cells.type != pa.string():
        return pa.types.is_temporal(cells.type)
    return bool(pc.all(pc.match_substring_regex(cells[:20], r"^\s*\d+[-/.]\d+[-/.]\d+")).as_py())
