"""`data=ts`: the `.ts` format of sktime and aeon, and the Monash archive's `.tsf`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from seqexp.base.bounds import Count
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.limits import LARGEST, check_fits
from seqexp.data.sources import tsf
from seqexp.data.sources.files import existing_file, read_text
from seqexp.data.sources.numeric import Recorded
from seqexp.data.sources.tsf import LineError
from seqexp.data.splits import named_splits
from seqexp.errors import UserError

_PAIR = re.compile(r"\(([^(),]*),([^(),]*)\)")
_COLON_OUTSIDE_PAIRS = re.compile(r"((?:\([^()]*\)|[^:])*+):")


@dataclass(frozen=True, kw_only=True)
class Ts(Recorded):
    """Reads `.ts` files, in which each line is a sequence and its label, and `.tsf` files of named series.

    Args:
        encoding: The text encoding, as a Python codec name. null detects it.
        dimensions: Number of dimensions, for a file without `@dimensions` whose lines all end in a colon. null ignores
            that colon.
    """

    encoding: str | None = None
    dimensions: Count | None = None

    def read(self, task: str) -> Dataset:
        """Read the splits that are named, and hold out the others."""
        notes: list[str] = []
        given = {name: self._file(path, f"data.{name}", notes) for name, path in named_splits(self).items()}
        return self.dataset(given, notes)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a file with its labels."""
        return self.as_trained(self._file(path, "data.test", []), encoding, path, scored=True)

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a file whose labels may be absent."""
        return self.as_trained(self._file(path, "input", []), encoding, path, scored=False)

    def _file(self, path: str | None, key: str, notes: list[str]) -> list[Sequence]:
        file = existing_file(path, key)
        return _parse(read_text(file, self.encoding, notes), file, notes, self.dimensions)


@dataclass
class _Header:
    stamped: bool = False
    width: int | None = None
    classes: dict[str, str | int] | None = None
    """Each declared class under its spelling. Empty if the file has classes and does not list them."""
    regression: bool = False
    spare_colon: bool = False
    """Every line so far ends in a colon that the header does not account for."""


def _parse(text: str, file: Path, notes: list[str], dimensions: int | None) -> list[Sequence]:
    """Each line after `@data` is a sequence."""
    number = 0

    def content() -> Iterator[str]:
        nonlocal number
        for number, line in enumerate(text.split("\n"), 1):  # noqa: B007 (an error names it)
            stripped = line.strip()
            if stripped and stripped[0] not in "#%":
                yield stripped

    lines = content()
    try:
        sequences = tsf.sequences(lines, _numbers, notes) if tsf.fits(text) else _sequences(lines, dimensions)
    except LineError as error:
        raise UserError(f"{file}, line {number}: {error}") from None
    filled = [sequence for sequence in sequences if len(sequence)]
    if not filled:
        raise UserError(f"{file} holds no sequence after @data. Name a file that holds data.")
    if len(filled) < len(sequences):
        notes.append(f"Skipped {len(sequences) - len(filled):,} empty sequences of {file}.")
    return filled


def _sequences(lines: Iterator[str], dimensions: int | None) -> list[Sequence]:
    """sktime ends a line that has no label in a colon, which begins no further dimension."""
    header = _header(lines)
    header.spare_colon = header.width is None
    sequences = [_sequence(str(index), line, header) for index, line in enumerate(lines)]
    if header.spare_colon and header.width and header.width > 1 and header.width != dimensions:
        return [replace(sequence, values=sequence.values[:, :-1]) for sequence in sequences]
    return sequences


def _header(lines: Iterator[str]) -> _Header:
    header = _Header()
    for line in lines:
        tag, *words = line.split()
        tag = tag.lower()
        if tag == "@data":
            return header
        if not tag.startswith("@") or tag in ("@relation", "@attribute"):
            raise LineError(
                "this is not a .ts header, which has lines such as @classLabel and then @data. Check data=."
            )
        flag = words[0].lower() if words else ""
        if tag in ("@timestamps", "@classlabel", "@targetlabel") and flag not in ("true", "false"):
            raise LineError(f"{tag} must be followed by true or false. Correct it.")
        if tag == "@timestamps":
            header.stamped = flag == "true"
        elif tag == "@classlabel" and flag == "true":
            whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word) for word in words[1:])
            header.classes = {word: int(word) if whole else word for word in words[1:]}
        elif tag == "@targetlabel":
            header.regression = flag == "true"
        elif tag in ("@dimension", "@dimensions"):
            if not re.fullmatch(r"[1-9][0-9]{0,8}", flag):
                raise LineError(f"{tag} must be followed by a count. Correct it.")
            header.width = int(flag)
    raise LineError("the file ends before @data. It is cut short, or is not a .ts file.")


def _sequence(name: str, line: str, header: _Header) -> Sequence:
    fields = _COLON_OUTSIDE_PAIRS.findall(line + ":") if header.stamped else line.split(":")
    labelled = header.regression or header.classes is not None
    if not labelled and len(fields) - 1 == header.width and not fields[-1]:
        fields.pop()
    header.spare_colon &= not labelled and not fields[-1]
    width = len(fields) - labelled
    header.width = header.width or max(width, 1)
    if width != header.width:
        raise LineError(
            f"there are {len(fields)} fields between colons, where {header.width} dimensions"
            f"{' and a label' if labelled else ''} are expected. Correct the line or the header."
        )
    labels = np.array([[_label(fields.pop().strip(), header)]]) if labelled else None
    if header.stamped:
        values, times = _stamped(fields)
        return Sequence(name, values, labels, times)
    columns = [_numbers(field.split(",")) if field.strip() else [] for field in fields]
    values = _blank(max(map(len, columns)), width)
    for index, column in enumerate(columns):
        if len(column) not in (0, len(values)):
            raise LineError(
                f"dimension {index} has {len(column)} values, and another has {len(values)}. "
                "Write ? where a value is missing."
            )
        values[: len(column), index] = column
    return Sequence(name, values, labels)


def _blank(length: int, width: int) -> np.ndarray:
    check_fits(8 * length * width, f"A sequence of {length:,} steps and {width:,} dimensions", "Split it.")
    return np.full((length, width), np.nan)


def _label(word: str, header: _Header) -> str | int | float | None:
    if header.regression:
        return _numbers([word])[0]
    if word == "?":
        return None
    if not header.classes:
        return word
    if word in header.classes:
        return header.classes[word]
    for declared, label in header.classes.items():  # sktime ignores case, and some writers give 1.0 for 1
        if word.lower() in (declared.lower(), f"{declared}.0") or declared == f"{word}.0":
            return label
    raise LineError(f"the label {word[:40]!r} is not among those of @classLabel. Correct it, or add it there.")


def _numbers(words: list[str]) -> list[float]:
    numbers, largest = [], float(LARGEST)
    for word in words:
        try:
            number = math.nan if word.strip() == "?" else float(word.replace("_", "!"))  # float() takes 1_0 for 10
        except ValueError:
            raise LineError(
                f"{word[:40]!r} is not a number. Correct it, or write ? where a value is missing."
            ) from None
        if abs(number) > largest:
            raise LineError(f"{word[:40]!r} is infinite or too large. Correct it, or write ? where a value is missing.")
        numbers.append(number)
    return numbers


def _stamped(fields: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Dimensions of (time, value) pairs, on the sorted times that any of them has."""
    columns = []
    for field in fields:
        pairs = _PAIR.findall(field)
        if _PAIR.sub("", field).strip(", \t"):
            raise LineError(
                "with @timeStamps true, each value is written (time,value). Correct the line or the header."
            )
        column = dict(zip((_time(time) for time, _ in pairs), _numbers([value for _, value in pairs]), strict=True))
        if len(column) < len(pairs):
            raise LineError("a dimension has one time twice. Keep one of its values.")
        columns.append(column)
    stamps = {time for column in columns for time in column}
    dated = {isinstance(time, datetime) for time in stamps}
    if len(dated) > 1:
        raise LineError("some times are dates and some are numbers. Use one kind.")
    rows = {time: row for row, time in enumerate(sorted(stamps))}
    values = _blank(len(rows), len(columns))
    for index, column in enumerate(columns):
        values[[rows[time] for time in column], index] = list(column.values())
    return values, np.array(list(rows), "datetime64[us]" if True in dated else None)


def _time(word: str) -> int | float | datetime:
    try:
        if re.fullmatch(r"\s*-?[0-9]{1,18}(\.[0-9]*)?\s*", word):
            return float(word) if "." in word else int(word)
        time = datetime.fromisoformat(word.strip())
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        raise LineError(f"{word[:40]!r} is not a time. Write a number, or a date such as 2024-01-31 12:00.") from None
