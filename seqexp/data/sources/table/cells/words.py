"""Columns of words: ids, classes and categories, each in any of its spellings."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, natural, quoted
from seqexp.data.sources.table.cells.markers import MISSING
from seqexp.data.sources.table.sheet import Sheet, distinct, tidy
from seqexp.errors import UserError

Levels = dict[str, tuple[str, ...]]
"""The values that each column of categories has in the training rows."""
_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}
_ALSO_YES_OR_NO = {"1": 1, "t": 1, "on": 1, "ja": 1, "oui": 1, "si": 1, "sí": 1}
_ALSO_YES_OR_NO |= {"0": 0, "f": 0, "off": 0, "nein": 0, "non": 0}
"""Answers only in a column that holds nothing else."""
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")  # as a word processor replaces them


def loose(text: str) -> str:
    """The same for texts that differ only in case, width, curly punctuation or a final stop, and for 7 and 7.0."""
    folded = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT)
    return str(_meaning(folded.removesuffix(".") or folded))


def are_answers(texts: list[str]) -> bool:
    """Whether each is a way to write yes or no."""
    return all(loose(text) in _YES_OR_NO | _ALSO_YES_OR_NO for text in texts)


def read_ids(sheet: Sheet, names: list[str]) -> tuple[list[str], np.ndarray]:
    """The ids in their natural order, and each row's index among them. Without a column, each file has one."""
    if not names:
        ids = [tidy(Path(file.removesuffix(".gz")).stem) for file in sheet.files]
        if len(set(ids)) < len(ids):
            ids = [os.path.relpath(file, root) for root in [os.path.commonpath(sheet.files)] for file in sheet.files]
        return ids, np.repeat(np.arange(len(ids)), np.diff(sheet.starts, append=len(sheet)))
    columns = [_id_column(sheet, name) for name in names]
    ids, codes = _fused(columns)
    if not is_loose(sheet):
        return ids, codes
    usual = [_usual_spellings(_counts(texts, own), {text: loose(text) for text in texts}) for texts, own in columns]
    if all(text == spelling for spellings in usual for text, spelling in spellings.items()):
        return ids, codes
    merged = [
        ([spellings[text] for text in texts], own) for spellings, (texts, own) in zip(usual, columns, strict=True)
    ]
    fewer, fewer_codes = _fused(merged)
    if sheet.source.is_auto("spelling") and _share_times(sheet, codes, fewer_codes):
        twins = [text for spellings in usual for group in _groups(spellings) for text in group]
        sheet.findings.doubt(
            f"{sheet.name}: the ids {listing(twins, 50)} differ only in spelling, and have rows at the same time. "
            "Set data.spelling=exact to keep them apart, or data.spelling=loose to take them as one."
        )
        return ids, codes
    for name, spellings in zip(names, usual, strict=True):
        _note_spellings(sheet, name, spellings)
    return fewer, fewer_codes


def _id_column(sheet: Sheet, name: str) -> tuple[list[str], np.ndarray]:
    texts, codes = distinct(sheet.text(name))
    tidied = [tidy(text) for text in texts.to_pylist()]
    if "" in tidied:
        row = int(np.array([not text for text in tidied])[codes].argmax())
        raise sheet.fault(row, name, "the id is missing. Fill it in on every row, or remove the row.")
    return tidied, codes


def _fused(columns: list[tuple[list[str], np.ndarray]]) -> tuple[list[str], np.ndarray]:
    """One id from several columns, each given as its texts and every row's index among them."""
    ids: list[str] = []
    codes = np.zeros(0, int)
    for texts, own in columns:
        if ids:
            pairs, own = np.unique(codes.astype(np.int64) * len(texts) + own, return_inverse=True)
            ends = [text.replace("/", "\\/") for text in texts]
            texts = [f"{ids[pair // len(ends)]}/{ends[pair % len(ends)]}" for pair in pairs.tolist()]
        ids = sorted(set(texts), key=natural)
        places = {text: at for at, text in enumerate(ids)}
        codes = np.array([places[text] for text in texts], np.min_scalar_type(len(ids)))[own]
    return ids, codes


def _share_times(sheet: Sheet, apart: np.ndarray, merged: np.ndarray) -> bool:
    """Whether two ids that would be merged have a row at one time. In a wide table all rows have the same times."""
    times = {f"time {at}": sheet.text(name) for at, name in enumerate(sheet.named("time"))}
    if not times and sheet.source.layout != "wide":
        return False
    table = pa.table({"apart": apart, "merged": merged} | times)
    before, after = (len(table.group_by([ids, *times], False).aggregate([])) for ids in ("apart", "merged"))
    return after < before


def is_loose(sheet: Sheet) -> bool:
    """Whether `data.spelling` is loose. To be asked where it matters, for `auto` is then decided so."""
    if sheet.source.is_auto("spelling"):
        sheet.findings.decide("spelling", "loose")
    return sheet.source.spelling != "exact"


def _counts(words: Iterable[str | None], codes: np.ndarray) -> Counter[str]:
    """How many of the rows that have these `codes` hold each word."""
    counts: Counter[str] = Counter()
    for word, count in zip(words, np.bincount(codes).tolist(), strict=False):
        if word and count:
            counts[word] += count
    return counts


def _keys(words: Iterable[str], among: Iterable[str]) -> dict[str, str]:
    """For each word, what it shares with its other spellings. The values `among` show if it may be a yes or a no."""
    values = set(map(loose, among))
    answers = _YES_OR_NO | _ALSO_YES_OR_NO
    if not values <= answers.keys():  # one other value may be "maybe". With more, N may be north
        answers = _YES_OR_NO if len(values - _YES_OR_NO.keys()) == 1 else {}
    meanings = {answers[value] for value in values & answers.keys()}
    if len(meanings) < 2 and not values <= _YES_OR_NO.keys():  # as F and N, for a fault and normal
        answers = {}
    return {word: f"\0{answers[key]}" if key in answers else key for word in words for key in [loose(word)]}


def _usual_spellings(counts: Counter[str], keys: dict[str, str]) -> dict[str, str]:
    """For each word, the most frequent of those with its key."""
    usual: dict[str, str] = {}
    return {word: usual.setdefault(keys[word], word) for word, _ in counts.most_common()}


def _groups(spellings: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for word, usual in spellings.items():
        groups[usual].append(word)
    return [group for group in groups.values() if len(group) > 1]


def _note_spellings(sheet: Sheet, name: str, spellings: dict[str, str]) -> None:
    if groups := _groups(spellings):
        shown = [f"{listing(others, 5)} as {quoted(usual)}" for usual, *others in groups[:5]]
        note = f"{quoted(name)}: read {'; '.join(shown)}{', and more' if groups[5:] else ''}."
        if note not in sheet.findings.notes:
            sheet.findings.notes.append(note)


def _words(sheet: Sheet, name: str, with_na: bool = False) -> tuple[list[str | None], np.ndarray]:
    """A column's different texts, None for a missing value, and each row's index among them. "none" is a word."""
    texts, codes = distinct(sheet.text(name))
    given = {marker.casefold() for marker in sheet.source.listed("missing")}
    markers = (MISSING - ({"none", "na"} if with_na else {"none"})) | given
    words = [tidy(text) for text in texts.to_pylist()]
    if pa.types.is_floating(sheet.columns[name].type):  # PyArrow spells a large whole number as 1e+10
        words = [f"{float(word):.0f}" if "e+" in word else word for word in words]
    return [None if {word.casefold(), str(_meaning(word))} & markers else word for word in words], codes


def _meaning(word: str) -> str | int:
    """The same for 7 and 7.0, and for true and TRUE, as two programs write one value."""
    whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]{0,17}))(?:[.,]0{1,2})?", word)
    return int(whole[1]) if whole else word.lower() if word.lower() in ("true", "false") else word


def _respelled(words: list[str | None], known: Collection[str]) -> list[str | None]:
    """Each word as the one among the `known` ones that it is a spelling of, if there is one."""
    own = _keys(known, known)
    spellings = {key: word for word, key in own.items()}
    keys = _keys(filter(None, words), known)
    return [word if word is None or word in own else spellings.get(keys[word], word) for word in words]


def _in_usual_spelling(sheet: Sheet, name: str, counts: Counter[str]) -> dict[str, str]:
    spellings = _usual_spellings(counts, _keys(counts, counts))
    _note_spellings(sheet, name, spellings)
    return spellings


def has_na_code(words: Collection[str]) -> bool:
    """Whether NA is a value, as it is among codes such as EU and APAC."""
    others = [word for word in words if word.casefold() != "na"]
    are_codes = all(re.fullmatch(r"[A-Z]{2,5}", word) and word.lower() not in _YES_OR_NO for word in others)
    return bool(others) and are_codes and "NA" in words


def read_classes(sheet: Sheet, name: str, with_na: bool = False) -> np.ndarray:
    """Each row's class: None if missing, an integer if it spells one or, among several targets, yes or no, or text."""
    words, codes = _words(sheet, name, with_na)
    if len(sheet.source.listed("target")) > 1:
        answers = _YES_OR_NO | _ALSO_YES_OR_NO if is_loose(sheet) else _YES_OR_NO
        return np.array([word and answers.get(loose(word), _meaning(word)) for word in words], object)[codes]
    if is_loose(sheet):
        dialect = sheet.findings.dialect  # so a later file's classes are spelled as the training data's
        if "classes" not in dialect:
            spellings = _in_usual_spelling(sheet, name, _counts(words, codes))
            dialect["classes"] = json.dumps(sorted(set(spellings.values())))
        words = _respelled(words, json.loads(dialect["classes"]))
    return np.array([word and _meaning(word) for word in words], object)[codes]


def read_levels(sheet: Sheet, name: str, training: np.ndarray) -> tuple[str, ...]:
    """The different values of a column of categories in the `training` rows, sorted."""
    words, codes = _words(sheet, name, with_na=True)
    counts = _counts(words, codes[training])
    if not has_na_code(counts):
        counts = Counter({word: count for word, count in counts.items() if word.casefold() != "na"})
    if not counts:
        raise UserError(f"data.categories: {quoted(name)} has no value in the training rows. Leave it out.")
    return tuple(sorted(set(_in_usual_spelling(sheet, name, counts).values()) if is_loose(sheet) else counts))


def read_categories(sheet: Sheet, name: str, levels: tuple[str, ...]) -> np.ndarray:
    """For each row, 1 + its index among `levels`, 0 if it is none of them, and None if it is missing."""
    words, codes = _words(sheet, name, with_na="NA" in levels)
    words = _respelled(words, levels) if is_loose(sheet) else words
    exact, alike = ({spell(level): at for at, level in enumerate(levels, 1)} for spell in (str, _meaning))
    found = [word and exact.get(word, alike.get(_meaning(word), 0)) for word in words]
    if unseen := [str(word) for word, code in zip(words, found, strict=True) if code == 0]:
        sheet.findings.notes.append(f"{quoted(name)} has values that training never saw: {listing(unseen)}.")
    return np.array(found, object)[codes]
