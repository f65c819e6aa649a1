"""Hold out the splits that were not given: whole documents, or the end of a long text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from seqexp.data.sources.corpus.spool import Spool, Texts
from seqexp.data.splits import by_sequence, in_time
from seqexp.data.vocabulary import Level, tokenize
from seqexp.errors import UserError

_LARGE_PART = 0.1
"""To hold out a document that is more of the corpus than this would take too much from training."""
_SHORTEST_CUT, _MOST_CUT = 1_000, 1_000
"""A document of fewer bytes is never cut, and no more documents than this are. Their ends would be mere scraps."""
_LONGEST_WORD = 24


def bounded(fractions: Mapping[str, float], total: int, most: int | None) -> dict[str, float]:
    """Smaller fractions, where they would be more than `most` of the `total`."""
    return {name: min(fraction, most / total) if most else fraction for name, fraction in fractions.items()}


def of_documents(
    texts: Texts, fractions: Mapping[str, float], seed: int, most: int | None, notes: list[str]
) -> dict[str, Texts]:
    """Whole documents. If one is a large part of the corpus, each long one gives its end instead."""
    sizes = texts.ends - texts.starts
    has_large_one = sizes.max() > _LARGE_PART * texts.size
    is_long = has_large_one & (sizes >= max(_SHORTEST_CUT, texts.size / _MOST_CUT))
    long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long)
    fractions = bounded(fractions, texts.size, most)
    if not len(long):
        splits = _drawn(texts, short, fractions, seed)
    else:
        notes.append(
            f"One document is over {_LARGE_PART:.0%} of the corpus, so the end of each long one is held out. "
            "To hold out whole documents, give data.valid and data.test."
        )
        splits = _ends(texts.chosen(long), fractions)
        others = (
            _drawn(texts, short, fractions, seed) if len(short) > len(fractions) else {"train": texts.chosen(short)}
        )
        splits |= {name: splits[name].joined(other) for name, other in others.items()}
    for name in fractions:
        if most and splits[name].size > 2 * most:
            notes.append(
                f"The {name} split's documents hold {splits[name].size:,} bytes, and the first {most:,} are scored. "
                "data.max_held_out=null takes all."
            )
            splits[name] = _head(splits[name], most)
    return splits


def of_plain_text(texts: Texts, fractions: Mapping[str, float], level: Level, most: int | None) -> dict[str, Texts]:
    """The fractions are of the words, or else of the characters, so that all other levels score the same text."""
    unit: Level = "word" if level == "word" else "char"

    def count(text: str) -> int:
        return len(text) if unit == "char" and text.isascii() else len(tokenize(text, unit))

    sizes = np.array([(len(raw), count(raw.decode())) for raw, _ in texts.pieces()])
    offsets, counts = np.cumsum([[0, 0], *sizes], axis=0).T

    def offset_after(tokens: int) -> int:
        piece = int(np.searchsorted(counts, tokens, "right")) - 1
        if piece == len(sizes):
            return int(offsets[-1])
        text = texts.spool.read(offsets[piece], offsets[piece + 1]).decode()
        length = bisect_right(range(len(text) + 1), tokens - counts[piece], key=lambda end: count(text[:end])) - 1
        return int(offsets[piece]) + len(text[:length].encode())

    spans = in_time(np.array([0]), counts[-1:], bounded(fractions, texts.size, most), unit="tokens")
    return {name: texts.stretch(offset_after(begin[0]), offset_after(end[0])) for name, (begin, end) in spans.items()}


def _drawn(texts: Texts, among: np.ndarray, fractions: Mapping[str, float], seed: int) -> dict[str, Texts]:
    """By their text and not by their place, so that copies stay together and the files' order has no say."""
    _, groups = np.unique(np.frombuffer(texts.spool.hashes, np.uint32)[among], return_inverse=True)
    if groups.max() < len(fractions):  # there is nothing else to hold out than copies
        groups = np.arange(len(groups))
    starts = np.zeros(groups.max() + 1, np.int8)
    spans = by_sequence(starts, starts + 1, fractions, seed)
    return {name: texts.chosen(among[np.flatnonzero(ends[groups])]) for name, (_, ends) in spans.items()}


def _ends(texts: Texts, fractions: Mapping[str, float]) -> dict[str, Texts]:
    """Cut each document in order, by its bytes."""
    splits, begins = {}, texts.starts
    for name, (_, cuts) in in_time(texts.starts, texts.ends, fractions).items():
        ends = np.array([_word_end(texts.spool, cut, end) for cut, end in zip(cuts, texts.ends, strict=True)])
        ends = np.maximum(ends, begins)
        splits[name] = replace(texts, starts=begins, ends=ends).chosen(np.flatnonzero(begins < ends))
        begins = ends
    if empty := [name for name, split in splits.items() if not split.size]:
        raise UserError(f"The {empty[0]} split would be empty. Change data.valid_share and data.test_share.")
    return splits


def _word_end(spool: Spool, offset: int, end: int) -> int:
    """The next offset at which white space begins, if that is near, or else a character."""
    raw = spool.read(offset, min(offset + _LONGEST_WORD, end))
    found = re.search(rb"\s", raw) or re.search(rb"[^\x80-\xbf]", raw)
    return offset + (found.start() if found else len(raw))


def _head(texts: Texts, most: int) -> Texts:
    sizes = texts.ends - texts.starts
    before = np.cumsum(sizes) - sizes
    kept = texts.chosen(np.flatnonzero(before < most))
    ends = kept.ends.copy()
    raw = texts.spool.read(kept.starts[-1], min(ends[-1], kept.starts[-1] + most - before[len(ends) - 1] + 3))
    ends[-1] = kept.starts[-1] + len(raw.decode("utf-8", "ignore").encode())
    return replace(kept, ends=ends)
