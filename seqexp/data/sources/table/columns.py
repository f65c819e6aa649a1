"""What each column is for: ids, features and classes."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.quoting import listing, override, quoted
from seqexp.data.sources.table import roles
from seqexp.data.sources.table.numbers import MISSING, Numbers
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet, distinct, natural, tidy
from seqexp.errors import UserError

Levels = dict[str, tuple[str, ...]]
"""The values that each column of categories has in the training rows."""
_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}


def named(sheet: Sheet, source: TableSettings, key: str) -> list[str]:
    """The columns that the setting `key` names."""
    return list(dict.fromkeys(sheet.find(name, f"data.{key}") for name in source.listed(key)))


def without_empty_rows(sheet: Sheet, findings: Findings) -> Sheet:
    """Drop the rows in which every cell is blank."""

    def blank(name: str) -> pa.ChunkedArray:
        cells = sheet.columns[name]
        return pc.utf8_is_space(cells).fill_null(True) if cells.type == pa.string() else cells.is_null()

    return sheet.without(
        "empty rows", sorted(sheet.columns, key=lambda n: sheet.columns[n].null_count), blank, findings
    )


def read_ids(sheet: Sheet, names: list[str], findings: Findings) -> tuple[list[str], np.ndarray]:
    """The ids in their natural order, and each row's index among them. Without a column, each file has one."""
    if not names:
        ids = [tidy(Path(file.removesuffix(".gz")).stem) for file in sheet.files]
        if len(set(ids)) < len(ids):
            ids = [os.path.relpath(file, root) for root in [os.path.commonpath(sheet.files)] for file in sheet.files]
        return ids, np.repeat(np.arange(len(ids)), np.diff(sheet.starts, append=len(sheet)))
    ids, codes = [], np.zeros(0, int)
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
    sheet, source, findings = numbers.sheet, numbers.source, numbers.findings
    categories, first = named(sheet, source, "categories"), next(iter(sheet.columns))
    kinds = {name: numbers.kind(name, training) for name in sheet.columns if name not in taken}
    if sheet.has_header and first in sheet.unnamed and kinds.get(first) == "numbers":
        kinds[first] = "row numbers"  # as pandas and R write them
    kinds |= dict.fromkeys(forecast + categories, "numbers")
    features = [name for name, kind in kinds.items() if kind == "numbers"]
    left_out = {name: kind for name, kind in kinds.items() if kind != "numbers"}
    free = [name for name in kinds if name not in forecast + categories]
    time = named(sheet, source, "time")
    time = finer if set(finer := roles.likely_time(sheet, time + free)) > set(time) else time
    ids = [] if source.listed("id") else [*filter(None, [roles.likely_id(sheet, free, time)])]
    words = [name for name in left_out if left_out[name] == "text" and name not in time + ids]
    words = [name for name in words if roles.repeats(sheet, name) and not roles.holds_dates(sheet.columns[name])]
    hint = [f"To read such words as inputs, set {override('categories', categories + words)}."] * bool(words)
    if not features:
        found = "".join(f" {quoted(name)} holds {kind}." for name, kind in list(left_out.items())[:10])
        hint = hint or ["Check data.separator and data.header, or name the columns with data.features."]
        raise UserError(f"{sheet.name} has no column of numbers to use as a feature.{found} {hint[0]}")
    for kind in dict.fromkeys(left_out.values()):
        names, mixed = listing([name for name in left_out if left_out[name] == kind]), kind == "text and numbers"
        (findings.warnings if mixed else findings.notes).append(
            f"Left out of the features, for holding {kind} in the training rows: {names}."
            + " Name a column in data.features to see its cells that are no numbers." * mixed
        )
    findings.notes += hint
    for key, likely, fate in (("time", time, "keep the file's order"), ("id", ids, "of a file are one sequence")):
        cure = f"set {override(key, likely if likely[1:] else ''.join(likely))}."
        if likely and not source.listed(key) and not any(one.endswith(cure) for one in findings.warnings):
            findings.warnings.append(
                f"{listing(likely)} looks like the {key}, but data.{key} is not set: the rows {fate}. If it is, {cure}"
            )
    readings = [name for name in features if name not in time + ids]
    counters = [name for name in readings if name in free and roles.counts_rows(sheet.columns[name])]
    if counters and (others := [name for name in readings if name not in counters]):
        cure = f"set {override('features', others)}" if len(others) < 200 else "name the others in data.features"
        findings.warnings.append(f"{listing(counters)} only counts the rows, but is a feature. To omit it, {cure}.")
    return features, left_out
