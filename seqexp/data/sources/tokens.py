"""`data=tokens`: token ids that are made already."""

from __future__ import annotations

import os
import re
import zipfile
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from seqexp.base.bounds import Count, Fraction
from seqexp.base.messages import log
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.limits import check_fits
from seqexp.data.source import Source
from seqexp.data.sources.arrays.files import load
from seqexp.data.sources.arrays.padding import padding_of, without_padding
from seqexp.data.sources.corpus.held_out import bounded
from seqexp.data.sources.files import existing_file
from seqexp.data.sources.text import Text
from seqexp.data.splits import Splits, by_sequence, held_out_fractions, in_time, named_splits
from seqexp.data.vocabulary import Ids, Subwords, Vocabulary
from seqexp.data.vocabulary.subwords import anchored
from seqexp.errors import UserError

_MOST_TOKENS = 1 << 21
_BYTES_A_ROW = 1_000
_SAMPLE = 1 << 20
_FILE_OF_IDS = re.compile(r"\.(bin|np[yz](:.+)?)$", re.IGNORECASE)
_USUAL_NAMES = ("input_ids", "ids", "tokens", "X", "x")


@dataclass(frozen=True, kw_only=True)
class Tokens(Source):
    """Reads token ids: one long sequence in a `.bin` or `.npy` file, or an array with a row for each sequence.

    Args:
        padding: The id that pads the rows at either end, or `none`. `auto` detects it.
        dtype: The integer type of a `.bin` file. `auto` detects `uint16`, `uint32` and `int64`.
        tokenizer: The tokenizer that produced the ids. It enables text input and output, `bits_per_byte`, and state
            resets at end-of-text tokens.
        max_vocabulary: The vocabulary size, if there is no tokenizer. null means the highest id plus one.
        max_held_out: Approximate maximum size of a held-out split, in tokens.
    """

    padding: int | Literal["auto", "none"] = "auto"
    dtype: Literal["auto", "uint8", "uint16", "uint32", "int32", "int64"] = "auto"
    tokenizer: str | None = None
    max_vocabulary: Count | None = None
    valid_share: Fraction = 0.05
    test_share: Fraction = 0.05
    max_held_out: Count | None = 250_000

    def read(self, task: str) -> Dataset:
        """Read the splits that are named, and hold out the others."""
        return self._dataset(None)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read them with the run's vocabulary."""
        return self._dataset(encoding.vocabulary)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a file of ids whole, or a text."""
        assert encoding.vocabulary
        if not _FILE_OF_IDS.search(path):
            return Text().read_split(path, encoding)
        decided: dict[str, Any] = {}
        sequences = self._sequences(path, "data.test", decided)
        _highest(sequences, path, len(encoding.vocabulary))
        if decided:
            log.info(f"{path} was read with {' '.join(f'data.{key}={value}' for key, value in decided.items())}.")
        return sequences

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a file of ids, or each line of a text."""
        return self.read_split(path, encoding) if _FILE_OF_IDS.search(path) else Text().read_input(path, encoding)

    def anchors(self) -> dict[str, Any]:
        """A tokenizer's file is among the paths."""
        return super().anchors() | anchored(self.tokenizer)

    def _dataset(self, vocabulary: Vocabulary | None) -> Dataset:
        decided: dict[str, Any] = {}
        places = named_splits(self)
        given = {name: self._sequences(place, f"data.{name}", decided) for name, place in places.items()}
        if self.tokenizer and not vocabulary:
            vocabulary = _tokenizer_of(given["train"], Subwords.load(self.tokenizer))
        count = len(vocabulary) if vocabulary else self.max_vocabulary
        highest = max(_highest(split, str(places[name]), count) for name, split in given.items())
        vocabulary = vocabulary or Ids.of(count or highest + 1)
        splits: dict[str, Any] = given | self._held_out(given)
        return Dataset(**splits, vocabulary=vocabulary, decided=decided, facts={"vocabulary": len(vocabulary)})

    def _held_out(self, given: Splits) -> Splits:
        """Whole rows, or the end of a single sequence."""
        train = given["train"]
        fractions = bounded(held_out_fractions(self, given), sum(map(len, train)), self.max_held_out)
        if len(train) > 1:
            starts = np.zeros(len(train), int)
            drawn = by_sequence(starts, starts + 1, fractions, self.seed)
            return {name: [train[index] for index in np.flatnonzero(ends)] for name, (_, ends) in drawn.items()}
        spans = in_time(np.array([0]), np.array([len(train[0])]), fractions, unit="tokens")
        return {name: [Sequence(name, train[0].values[begin[0] : end[0]])] for name, (begin, end) in spans.items()}

    def _sequences(self, path: str | None, key: str, decided: dict[str, Any]) -> list[Sequence]:
        """`decided` gets the value that each `auto` takes, and holds those that an earlier file gave."""
        if re.search(r"\.np[yz](:.+)?$", path or "", re.IGNORECASE):
            content = load(_with_usual_name(str(path)), key)
        else:
            content = self._bare_ids(path, key, decided)
        if isinstance(content, list) or (getattr(content, "dtype", None) == "O" and content.ndim == 1):
            arrays = [_integers(row, f"{key}: {path}, row {at}", axes=1) for at, row in enumerate(content)]
        else:
            ids = _integers(content, f"{key}: {path}", axes=2)
            arrays = [ids.ravel()] if ids.shape[1:] in ((), (1,)) else self._rows(ids, decided)
        if not any(len(array) > 1 for array in arrays):
            raise UserError(f"{key}: {path} has no two tokens in a row, and so no target. Give longer sequences.")
        return [Sequence(str(index), array) for index, array in enumerate(arrays) if len(array)]

    def _rows(self, ids_NT: np.ndarray, decided: dict[str, Any]) -> list[np.ndarray]:
        check_fits(_BYTES_A_ROW * len(ids_NT), f"{len(ids_NT):,} rows of ids", "Save them end to end, in one row.")
        padding = decided.get("padding", self.padding)
        if padding == "auto":
            found = padding_of(ids_NT)
            padding = decided["padding"] = "none" if found is None else found
        return list(ids_NT) if padding == "none" else without_padding(ids_NT, padding)

    def _bare_ids(self, path: str | None, key: str, decided: dict[str, Any]) -> np.ndarray:
        """Little-endian, as `ndarray.tofile` writes them."""
        raw = np.asarray(np.memmap(existing_file(path, key), np.uint8, "r"))
        start = raw[:_SAMPLE].tobytes()
        if start.startswith((b"\x93NUMPY", b"PK\x03\x04", b"\x1f\x8b\x08")) or not str(path).lower().endswith(".bin"):
            raise UserError(
                f"{key}: {path} is no bare .bin file of ids. Name one, or a .npy or .npz file. For text, use data=text."
            )
        if start.startswith((20240520).to_bytes(4, "little")):  # the header of llm.c and of modded-nanogpt
            raw, start = raw[1024:], start[1024:]
        dtype = decided.get("dtype", self.dtype)
        if dtype == "auto":
            dtype = decided["dtype"] = _width_of(start, len(raw))
        if len(raw) % np.dtype(dtype).itemsize:
            raise UserError(
                f"{key}: the size of {path} is no multiple of a {dtype}'s. Copy it again, or set data.dtype."
            )
        return raw.view(np.dtype(dtype).newbyteorder("<"))


def _integers(content: Any, name: str, axes: int) -> np.ndarray:
    """An array of ids, with at most so many `axes`."""
    cure = "Token ids are integers, in one row or in a row for each sequence. For other numbers, use data=npy."
    try:
        array = np.asarray(content)
    except ValueError:
        raise UserError(f"{name} holds rows within rows. {cure}") from None
    if array.size and (array.dtype.kind not in "iu" or not 1 <= array.ndim <= axes):
        raise UserError(f"{name} holds {array.dtype} values in the shape {array.shape}. {cure}")
    return array


def _with_usual_name(path: str) -> str:
    """An archive often holds a mask or labels beside the ids."""
    if not zipfile.is_zipfile(os.path.expanduser(path)):
        return path
    with zipfile.ZipFile(os.path.expanduser(path)) as archive:
        return next((f"{path}:{name}" for name in _USUAL_NAMES if f"{name}.npy" in archive.namelist()), path)


def _width_of(start: bytes, size: int) -> str:
    """The widest type under which every id is small. Two 16-bit ids make a huge 32-bit one."""
    halves = np.frombuffer(start, "<u2", len(start) // 2)
    if halves[1::2].any() and halves.max() < 4:  # but for so few tokens as DNA has
        return "uint16"
    for dtype in ("int64", "uint32"):
        width = np.dtype(dtype).itemsize
        if size % width == 0 and np.frombuffer(start, f"<u{width}").max(initial=0) < 1 << 18:
            return dtype
    return "uint16"


def _tokenizer_of(train: list[Sequence], tokenizer: Subwords) -> Subwords:
    """With a separator if the ids are documents, between its end-of-text tokens."""
    separated = tokenizer.for_documents()
    start = next(blocks((sequence.values for sequence in train), _SAMPLE))
    return separated if len(separated) == len(tokenizer) and separated.edge in start else tokenizer


def _highest(sequences: list[Sequence], name: str, count: int | None) -> int:
    """The highest id. One that is no token, of `count` if that is known, is refused."""
    highest, limit = 0, count or _MOST_TOKENS
    for block in blocks((sequence.values for sequence in sequences), _SAMPLE):
        highest = max(highest, int(block.max()))
        if highest >= limit or block.min() < 0:
            wrong = highest if highest >= limit else block.min()
            row = next(sequence for sequence in sequences if wrong in sequence.values)
            place = f"row {row.id}" if len(sequences) > 1 else f"token {int(np.argmax(row.values == wrong)):,}"
            raise UserError(
                f"{name}, {place}: {wrong} is no id of a token, for those run from 0 to {limit - 1:,}. "
                "Check data.tokenizer, data.max_vocabulary, data.padding and data.dtype."
            )
    return highest
