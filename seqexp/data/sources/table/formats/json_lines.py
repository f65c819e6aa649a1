"""JSON Lines: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqexp.base.plain_text import quoted
from seqexp.data.sources.files import SURROGATE, check_size, half_a_pair
from seqexp.data.sources.pandas_json import AS_LINES, table_rows
from seqexp.data.sources.table.formats.typed import read_frame
from seqexp.data.sources.table.sheet import Sheet
from seqexp.errors import UserError

SUFFIXES = (".jsonl", ".ndjson")
DEEPEST = 100
"""How many objects and lists may lie one within another."""


def fits(file: Path, raw: bytes) -> bool:
    """Whether the file is called so, or begins with two lines that each hold an object."""
    named = file.name.lower().removesuffix(".gz").endswith(SUFFIXES)
    return named or re.match(rb'\s*\{[^\n]*\} *\n\s*\{ *"', raw[: 1 << 20]) is not None


def read(raw: bytes, blank: Sheet) -> Sheet:
    """The keys of an inner object are columns too, as `outer.inner`."""
    import pandas as pd

    name = blank.name
    check_size(3 * len(raw), f"Reading {name}")
    records = {}
    for number, line in enumerate(raw.split(b"\n"), 1):
        if len(line) > DEEPEST and line.count(b"{") + line.count(b"[") > DEEPEST and _depth(line) > DEEPEST:
            problem = f"it is nested {_depth(line):,} deep, and the limit is {DEEPEST}"
            raise UserError(f'{name}, line {number}: {problem}. Write each row as {{"name": 1.5, ...}}.')
        try:  # line by line, for pandas names no line of a fault, and PyArrow takes no word among numbers
            if line.strip():
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError):
            problem = f"{quoted(line.decode())} is not a JSON object"
            raise UserError(f'{name}, line {number}: {problem}. Write each row as {{"name": 1.5, ...}}.') from None
    rows = list(records.values())
    if len(rows) == 1 and len(table_rows(rows[0]) or []) > 1:
        raise UserError(f"{name} holds its whole table in one JSON object. Write each row on a line. {AS_LINES}")
    check_size(8 * len(rows) * len(set().union(*rows)), f"The columns of {name}")
    try:
        nested = any(isinstance(value, dict) for row in rows[:100] for value in row.values())
        sheet = read_frame(pd.json_normalize(rows) if nested else pd.DataFrame(rows, dtype=object), blank)
    except UnicodeError:
        faulty = (number for number, row in records.items() if SURROGATE.search(json.dumps(row, ensure_ascii=False)))
        raise half_a_pair(name, next(faulty)) from None
    return replace(sheet, lines=np.array(list(records)))


def _depth(line: bytes) -> int:
    outside_texts = b"".join(re.sub(rb"\\.", b"", line).split(b'"')[::2])
    letters = np.frombuffer(outside_texts, np.uint8)
    return int(np.cumsum(np.isin(letters, list(b"{[")).astype(int) - np.isin(letters, list(b"}]"))).max(initial=0))
