"""Columns of words: ids, classes and categories."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.table.cells.numbers import MISSING
from seqexp.data.sources.table.sheet import Sheet, distinct, natural, tidy
from seqexp.errors import UserError

Levels = dict[str, tuple[str, ...]]
"""The values that each column of categories has in the training rows."""
_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}


def read_ids(sheet: Sheet, names: list[str]) -> tuple[list[str], np.ndarray]:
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
    _warn_of_twins(ids, "ids", sheet)
    return ids, codes


def _warn_of_twins(texts: list[str], what: str, sheet: Sheet) -> None:
    plain = str.maketrans("‘’“”–—", "''\"\"--")  # as a word processor replaces them
    keys = [text.casefold().translate(plain).removesuffix(".0") for text in texts]
    counts = Counter(keys)
    if twins := [text for text, key in zip(texts, keys, strict=True) if counts[key] > 1]:
        sheet.findings.warnings.append(
            f"{sheet.name}: the {what} {listing(twins)} differ only in spelling, and are kept apart. "
            "If they mean the same, spell them alike."
        )


def _words(sheet: Sheet, name: str) -> tuple[list[str | None], np.ndarray]:
    """A column's different texts, None for a missing value, and each row's index among them. "none" is a word."""
    texts, codes = distinct(sheet.text(name))
    markers = (MISSING - {"none"}) | {marker.casefold() for marker in sheet.source.listed("missing")}
    words = [tidy(text) for text in texts.to_pylist()]
    if pa.types.is_floating(sheet.columns[name].type):  # PyArrow spells a large whole number as 1e+10
        words = [f"{float(word):.0f}" if "e+" in word else word for word in words]
    return [None if {word.casefold(), str(_meaning(word))} & markers else word for word in words], codes


def _meaning(word: str) -> str | int:
    """The same for 7 and 7.0, and for true and TRUE, as two programs write one value."""
    whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]{0,17}))(?:[.,]0{1,2})?", word)
    return int(whole[1]) if whole else word.lower() if word.lower() in ("true", "false") else word


def read_classes(sheet: Sheet, name: str) -> np.ndarray:
    """Each row's class: None if missing, an integer if it spells one or, among several targets, yes or no, or text."""
    words, codes = _words(sheet, name)
    answers = _YES_OR_NO if len(sheet.source.listed("target")) > 1 else {}
    classes = [word and answers.get(word.lower(), _meaning(word)) for word in words]
    _warn_of_twins(sorted({label for label in classes if isinstance(label, str)}), "classes", sheet)
    return np.array(classes, object)[codes]


def read_levels(sheet: Sheet, name: str, training: np.ndarray) -> tuple[str, ...]:
    """The different values of a column of categories in the `training` rows, sorted."""
    words, codes = _words(sheet, name)
    seen = {words[code] for code in np.unique(codes[training])}
    levels = sorted(word for word in seen if word)
    if not levels:
        raise UserError(f"data.categories: {quoted(name)} has no value in the training rows. Leave it out.")
    _warn_of_twins(levels, "categories", sheet)
    return tuple(levels)


def read_categories(sheet: Sheet, name: str, levels: tuple[str, ...]) -> np.ndarray:
    """For each row, 1 + its index among `levels`, 0 if it is none of them, and None if it is missing."""
    words, codes = _words(sheet, name)
    exact, alike = ({spell(level): at for at, level in enumerate(levels, 1)} for spell in (str, _meaning))
    found = [word and exact.get(word, alike.get(_meaning(word), 0)) for word in words]
    if unseen := [str(word) for word, code in zip(words, found, strict=True) if code == 0]:
        sheet.findings.notes.append(f"{quoted(name)} has values that training never saw: {listing(unseen)}.")
        folded = set(map(str.casefold, unseen))
        _warn_of_twins([*(level for level in levels if level.casefold() in folded), *unseen], "categories", sheet)
    return np.array(found, object)[codes]
