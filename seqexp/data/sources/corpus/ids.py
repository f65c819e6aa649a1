"""A corpus as token ids, in one file: each split's ids end to end, then a record in JSON, then that record's length."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from seqexp.base.progress import tracked
from seqexp.data.dataset import Sequence
from seqexp.data.sources.corpus.spool import Piece, Texts
from seqexp.data.vocabulary import Vocabulary, stored_vocabulary

MOST_SEQUENCES = 20_000
"""Of more documents, several make one sequence, so that memory does not grow with their count.

The task resets the state at each separator, so only the order of training can tell.
"""
_BATCH_BYTES, _BATCH_PIECES = 1 << 21, 1 << 13


class Tokenized(NamedTuple):
    """The splits, as views of the file."""

    splits: dict[str, list[Sequence]]
    vocabulary: Vocabulary
    record: dict[str, Any]
    """Under `splits`, each one's `documents`, `unknown` fraction and `text_checksum`; and all that was added."""


def write_ids(file: IO[bytes], splits: Mapping[str, Texts], vocabulary: Vocabulary, added: Mapping[str, Any]) -> None:
    """Tokenize the splits into `file`. `added` are JSON values to keep with them."""
    dtype = np.min_scalar_type(len(vocabulary) - 1) if len(vocabulary) <= 1 << 16 else np.dtype(np.int32)
    if vocabulary.level in ("word", "char"):  # the checksums of stored runs are of this type
        dtype = np.dtype(np.int32)
    written = {name: _write_split(file, name, texts, vocabulary, dtype) for name, texts in splits.items()}
    described = {key.name: getattr(vocabulary, key.name) for key in fields(vocabulary)}  # `asdict` copies each token
    record = json.dumps({"dtype": dtype.str, "vocabulary": described, "splits": written, **added}).encode()
    file.write(record + len(record).to_bytes(8, "little"))


def read_ids(content: Any) -> Tokenized | None:
    """What `write_ids` wrote, from bytes or a mapped file. None if that is not whole."""
    try:
        length = int.from_bytes(content[-8:], "little")
        record = json.loads(content[-8 - length : -8]) if length < len(content) else {}
        ids = np.frombuffer(memoryview(content)[: -8 - length], record["dtype"])
    except (ValueError, KeyError):
        return None
    if len(ids) != sum(split["tokens"] for split in record["splits"].values()):
        return None
    splits = {}
    for name, split in record["splits"].items():
        own, ids = ids[: split["tokens"]], ids[split["tokens"] :]
        spans = zip(split.pop("names"), pairwise(split.pop("edges")), strict=True)
        splits[name] = [Sequence(str(label), own[begin : end + 1]) for label, (begin, end) in spans]
    return Tokenized(splits, stored_vocabulary(record.pop("vocabulary")), record)


def _write_split(file: IO[bytes], name: str, texts: Texts, vocabulary: Vocabulary, dtype: np.dtype) -> dict[str, Any]:
    """A plain text is its tokens alone. Documents lie between edges, of which two neighbours share one."""
    is_plain = (texts.spool.is_plain and not vocabulary.separator) or vocabulary.edge is None
    edge = np.array([] if is_plain else [vocabulary.edge], np.int32)
    together = math.ceil(len(texts.numbers) / MOST_SEQUENCES) if vocabulary.separator else 1
    text_checksum = hashlib.sha256()
    file.write(edge.astype(dtype).tobytes())
    tokens, documents, unknown, edges = len(edge), 0, 0, [0]
    for batch in tracked(_batches(texts), f"tokenizing {name}", texts.size, _size):
        raws, lasts = zip(*batch, strict=True)
        encoded = vocabulary.encode_texts(list(map(bytes.decode, raws)))
        if name != "train":
            text_checksum.update(b"".join(raw + b"\xff" if is_last else raw for raw, is_last in batch))
        ends = np.cumsum(list(map(len, encoded)))[list(lasts)]
        joined = np.concatenate(encoded)
        if not is_plain:
            joined = np.insert(joined, ends, edge)
        counts = np.arange(1, len(ends) + 1)
        closing = ((documents + counts) % together == 0) & (not is_plain) | (documents + counts == len(texts.numbers))
        edges += (tokens - 1 + ends + counts * len(edge))[closing].tolist()
        tokens += len(joined)
        documents += len(ends)
        if vocabulary.unknown not in (None, vocabulary.edge):
            unknown += int(np.count_nonzero(joined == vocabulary.unknown))
        file.write(joined.astype(dtype).tobytes())
    if vocabulary.level == "word":  # a text may spell <unk> itself, as the Penn Treebank does
        unknown -= sum(text.split().count("<unk>") for text in texts.sample() if unknown and "<unk>" in text)
    return {
        "tokens": tokens,
        "edges": edges,
        "names": [name] if is_plain else texts.numbers[::together].tolist(),
        "documents": None if is_plain else documents,
        "unknown": unknown / max(tokens, 1),
        "text_checksum": None if name == "train" else text_checksum.hexdigest(),
    }


def _batches(texts: Texts) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for piece in texts.pieces():
        batch.append(piece)
        size += len(piece.raw)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_PIECES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size(batch: list[Piece]) -> int:
    return sum(len(piece.raw) for piece in batch)
