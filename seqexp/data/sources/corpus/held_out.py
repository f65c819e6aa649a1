"""Hold out the splits that were not given: whole documents, or the end of a plain text."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from seqexp.data.sources.corpus.spool import Texts
from seqexp.data.splits import by_sequence, in_time
from seqexp.data.vocabulary import Level, tokenize


def bounded(fractions: Mapping[str, float], total: int, most: int | None) -> dict[str, float]:
    """Smaller fractions, where they would be more than `most` of the `total`."""
    return {name: min(fraction, most / total) if most else fraction for name, fraction in fractions.items()}


def of_documents(
    texts: Texts, fractions: Mapping[str, float], seed: int, most: int | None, notes: list[str]
) -> dict[str, Texts]:
    """Drawn by their text and not by their place, so that copies stay together and the files' order has no say."""
    _, groups = np.unique(np.frombuffer(texts.spool.hashes, np.uint32), return_inverse=True)
    if groups.max() < len(fractions):  # there is nothing else to hold out than copies
        groups = np.arange(len(groups))
    starts = np.zeros(groups.max() + 1, np.int8)
    spans = by_sequence(starts, starts + 1, bounded(fractions, texts.size, most), seed)
    splits = {name: texts.chosen(np.flatnonzero(ends[groups])) for name, (_, ends) in spans.items()}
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


def _head(texts: Texts, most: int) -> Texts:
    sizes = texts.ends - texts.starts
    before = np.cumsum(sizes) - sizes
    kept = texts.chosen(np.flatnonzero(before < most))
    ends = kept.ends.copy()
    raw = texts.spool.read(kept.starts[-1], min(ends[-1], kept.starts[-1] + most - before[len(ends) - 1] + 3))
    ends[-1] = kept.starts[-1] + len(raw.decode("utf-8", "ignore").encode())
    return replace(kept, ends=ends)
